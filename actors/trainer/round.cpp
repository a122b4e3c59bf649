#include "actors/trainer/round.hpp"

#include <algorithm>

namespace troupe {

Round Round::of(Purpose purpose, std::vector<Task> tasks, const Corpus& corpus) {
  std::ranges::stable_sort(tasks, std::greater(), &Task::item);
  Round round{purpose, static_cast<std::uint32_t>(tasks.size()), std::move(tasks)};
  for (const Task& task : round.tasks) {
    if (task.item) {
      round.weights.push_back(corpus.weight(*task.item));
    }
  }
  return round;
}

void Round::describe(pb::Batch& batch, const Corpus& corpus) const {
  batch.set_report(purpose == Purpose::report && batch.count() > 0);
  if (tasks.empty() || batch.count() == 0) {
    return;
  }
  for (const auto& [subject, item] : std::span(tasks).subspan(batch.first(), batch.count())) {
    pb::Task& task = *batch.add_tasks();
    if (purpose == Purpose::baselines) {
      task.set_baseline(true);
    } else if (purpose == Purpose::generation) {
      task.set_candidate(subject);
    } else {
      task.set_center_seed(subject);
    }
    if (item) {
      task.set_item(corpus[*item].name());
    }
  }
}

}  // namespace troupe
