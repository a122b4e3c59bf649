#include "actors/job/attempt.hpp"

#include <algorithm>

#include "actors/base/text.hpp"
#include "actors/job/job_plan.hpp"
#include "actors/runtime/process/exit_status.hpp"

namespace troupe {
namespace {

bool succeeded(const pb::Exit& exit) {
  return exit.cause() == pb::Exit::ENDED && exit.code() == 0 && exit.signal() == 0;
}

std::string what_happened(const pb::Exit& exit, const pb::Job& job, const pb::Group& group) {
  switch (exit.cause()) {
    case pb::Exit::NOT_STARTED:
      return "could not start: " + exit.detail();
    case pb::Exit::OUTPUT_LOST:
      return "could not send its output back: " + exit.detail();
    case pb::Exit::OUT_OF_MEMORY:
      return fmt::format("ran out of memory, and was killed at its limit of {}",
                         format_bytes(group.resources().memory()));
    case pb::Exit::TIMED_OUT:
      return fmt::format("was stopped at its time limit of {}", format_seconds(job.time_limit()));
    default:
      return ExitStatus{exit.code(), exit.signal()}.describe();
  }
}

}  // namespace

void Attempt::note(const std::string& node, const pb::TaskState& task) {
  pb::TaskState& known = tasks_[node];
  // News from a node's earlier link can come late.
  if (known.done() || task.exits_size() < known.exits_size()) {
    return;
  }
  known = task;
  const std::string& name = task.allocations(0).node();
  for (const pb::Exit& exit : task.exits()) {
    if (exit.cause() == pb::Exit::LEASE_RAN_OUT) {
      cut_short(fmt::format("node {} was cut off for longer than its lease", name));
    } else if (exit.cause() == pb::Exit::NODE_LEFT) {
      cut_short(fmt::format("node {} left", name));
    } else if (exit.cause() == pb::Exit::STOPPED) {
      partly_stopped_ = true;
    } else if (!succeeded(exit) && !culprit_) {
      culprit_ = {exit, name};
    }
  }
}

void Attempt::lose(const std::string& node, const std::string& why) {
  if (const auto task = tasks_.find(node); task != tasks_.end() && !task->second.done()) {
    task->second.set_done(true);
    // If even its last words are lost, it counts as unfinished.
    task->second.set_working(1);
    cut_short(why);
  }
}

void Attempt::close_roll() {
  roll_closed_ = true;
  if (!whole()) {
    cut_short("one of its nodes did not come back");
  }
}

void Attempt::cut_short(const std::string& why) {
  // Ranks that lose a peer fail before anyone knows why, so this outweighs an earlier failure.
  cut_short_ = cut_short_.value_or(why);
}

bool Attempt::decided() const {
  return cut_short_ || culprit_ || partly_stopped_ ||
         (whole() &&
          std::ranges::all_of(tasks_, [](const auto& task) { return task.second.working() == 0; }));
}

bool Attempt::over() const {
  return (whole() || roll_closed_) &&
         std::ranges::all_of(tasks_, [](const auto& task) { return task.second.done(); });
}

Attempt::Verdict Attempt::verdict(const pb::RunSpec& spec) const {
  const auto finished = [](const auto& task) {
    return task.second.working() == 0 &&
           std::ranges::all_of(task.second.exits(), [](const pb::Exit& exit) {
             return succeeded(exit) || exit.auxiliary();
           });
  };
  if (!culprit_ && whole() && std::ranges::all_of(tasks_, finished)) {
    return {Verdict::Kind::succeeded};
  }
  if (cut_short_ || !culprit_) {
    return {Verdict::Kind::cut_short, cut_short_.value_or("it was stopped")};
  }
  const auto& [exit, node] = *culprit_;
  const pb::Job& job = spec.experiment().job();
  const pb::Group group = groups_of(job).at(exit.group());
  const bool alone = job.groups().empty() && id_.parts() == 1 && group.procs_per_node() == 1;
  const bool ran = exit.cause() != pb::Exit::NOT_STARTED && exit.cause() != pb::Exit::OUTPUT_LOST;
  const int code = exit.signal() != 0 ? 128 + exit.signal() : exit.code();
  return {exit.cause() == pb::Exit::TIMED_OUT ? Verdict::Kind::out_of_time : Verdict::Kind::failed,
          fmt::format("{}{}{} on node {} {}{}{}",
                      alone ? "the command" : fmt::format("rank {}", exit.rank()),
                      group.name().empty() ? "" : " of ", group.name(), node,
                      what_happened(exit, job, group), ran && !exit.detail().empty() ? "\n" : "",
                      ran ? exit.detail() : ""),
          code == 0 ? 1 : code};
}

}  // namespace troupe
