// Prints the CPU seconds that it takes to record a task: counting it, adding it to the timeline,
// and its part of making the run's activity once a second and writing it to the file in argv[1].

#include <fmt/core.h>

#include <ctime>

#include "actors/base/files.hpp"
#include "actors/base/hash.hpp"
#include "actors/tasks/task_history.hpp"

namespace troupe {
namespace {

int measure(const Path& file) {
  constexpr std::uint64_t tasks = 2'000'000;
  constexpr Duration between_tasks = 8us;
  TaskHistory history;
  Instant now = Clock::now();
  history.begin_at(now);
  Task task;
  task.definition = std::make_shared<Definition>();
  task.definition->tally = &history.tally_for("nothing");
  std::uint64_t stored = 0;
  const std::clock_t start = std::clock();
  for (std::uint64_t done = 1; done <= tasks; ++done) {
    for (const auto stage : {Task::Stage::waiting, Task::Stage::queued, Task::Stage::running}) {
      task.enter(stage);
    }
    task.sent = now;
    history.note_try({1 + done % 2, "node"}, task, now += between_tasks, false);
    task.enter(Task::Stage::done);
    history.note_end(task, none_record);
    if (done % (1s / between_tasks) == 0) {
      // It is copied twice on its way to the store.
      pb::Activity merged;
      merged.MergeFrom(history.activity());
      pb::Activity copy;
      copy.CopyFrom(merged);
      const std::string bytes = copy.SerializeAsString();
      const std::uint64_t before = std::exchange(stored, fingerprint(bytes));
      if (before == stored || !put_in_place(file, bytes)) {
        return 1;
      }
    }
  }
  fmt::print("{}\n", static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / tasks);
  return 0;
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) { return argc == 2 ? troupe::measure(argv[1]) : 2; }
