// What the loss of a worker means for its tasks, or for its actor.

#include <fmt/format.h>
#include "actors/base/text.hpp"
#include "actors/tasks/shortages.hpp"
#include "actors/tasks/task_table.hpp"

namespace troupe {
namespace {

/// Even what may be tried without end fails after so many in a row, as it may be their cause.
constexpr std::size_t most_lost_nodes = 5;
constexpr Duration first_rest = 50ms;
constexpr Duration longest_rest = 5s;
/// An actor that nobody calls has made progress if it has lived for so long.
constexpr Duration steady_life = 1min;

}  // namespace

void TaskTable::lose_share(std::uint64_t share, const Error& why) {
  if (!shares_.has(share)) {
    return;
  }
  const bool refused = why.fault != Fault::lost && !names_shortage(why.text());
  if (refused) {
    shares_.refuse(share, why);
  }
  if (const std::optional<HostId> host = shares_.lose(share)) {
    remove_agent(*host, {Raised::worker_crashed, "was lost, as " + why.text(), Loss::Kind::node});
  } else if (!refused) {
    note_shortage("", "could not start, as " + why.text());
  }
  should_dispatch_ = true;
}

void TaskTable::note_shortage(const std::string& node, const std::string& what) {
  if (!shares_.note_shortage(node)) {
    return;
  }
  const std::string text = fmt::format("A worker{} {}. Its work runs elsewhere or later",
                                       node.empty() ? "" : " on " + node, what);
  print_(text + '\n');
  for (const auto& [number, script] : scripts_) {
    send(number, {.op = Op::log, .c = 2, .body = text});
  }
}

bool TaskTable::survives(Task& task, const Process& worker, const Loss& loss) {
  if (loss.kind == Loss::Kind::false_start) {
    return true;
  }
  ++task.setbacks;
  if (loss.kind == Loss::Kind::node) {
    task.lost_nodes.push_back(agents_[worker.host]);
  }
  const bool hopeless = task.definition->retries < 0 && task.lost_nodes.size() >= most_lost_nodes;
  return loss.raised != Raised::not_started && !hopeless && may_retry(task);
}

std::string TaskTable::describe_loss(const Task& task, const Process& worker, const Loss& loss) {
  const std::string history =
      task.lost_nodes.size() < 2
          ? ""
          : fmt::format("\nIt has lost its node {} times in a row, and may be the cause: {}",
                        task.lost_nodes.size(), fmt::join(task.lost_nodes, ", "));
  return fmt::format("its process on {} {}{}", agents_[worker.host], loss.how, history);
}

void TaskTable::run_again(const TaskPtr& task) {
  task->enter(Task::Stage::waiting);
  if (task->setbacks > 1) {
    const Duration rest = first_rest * (1 << std::min(task->setbacks - 2, 10U));
    resting_.emplace(now_ + std::min(rest, longest_rest), task);
  } else if (task->definition->kind == Definition::Kind::actor) {
    rebuilding_.push_back(task);
  } else {
    enqueue(task, true);
  }
}

void TaskTable::lose_tasks(Process& worker, const Loss& loss) {
  std::deque<TaskPtr> tasks = std::exchange(worker.tasks, {});
  for (; !tasks.empty(); tasks.pop_back()) {
    const TaskPtr& task = tasks.back();
    if (task->cancelled) {
      fail_task(task, Raised::cancelled, "");
    } else if (tasks.size() > 1 || survives(*task, worker, loss)) {
      task->definition->quick_runs = 0;
      run_again(task);
    } else {
      fail_task(task, loss.raised,
                fmt::format("{} failed{}: {}", task->definition->name,
                            task->retries > 0 ? " " + count_of(task->retries + 1, "time") : "",
                            describe_loss(*task, worker, loss)));
    }
  }
}

bool TaskTable::restart(PythonActor& actor, const Process& worker, Loss loss, bool in_call) {
  const TaskPtr creation = actor.creation;
  actor.worker = 0;
  actor.last_node = agents_[worker.host];
  actor.last_pid = worker.pid;
  if (std::exchange(actor.started, false) && now_ - actor.started_at > steady_life) {
    creation->note_progress();
  }
  if (!actor.end.empty()) {
    return false;
  }
  // Then it is the call that may have cost the node, and the actor can go on without it.
  loss.kind = in_call && loss.kind == Loss::Kind::node ? Loss::Kind::crash : loss.kind;
  creation->enter(Task::Stage::waiting);
  if (!survives(*creation, worker, loss)) {
    actor.failed = true;
    end_actor(creation->id, describe_loss(*creation, worker, loss), true);
    return false;
  }
  actor.restarts += loss.kind == Loss::Kind::false_start ? 0 : 1;
  end_children_of(actor);
  run_again(creation);
  return true;
}

void TaskTable::lose_actor(Process& worker, const Loss& loss) {
  std::deque<TaskPtr> calls = std::exchange(worker.tasks, {});
  std::erase_if(calls, [&](const TaskPtr& call) { return call->id == worker.actor; });
  const auto found = actors_.find(worker.actor);
  PythonActor* actor = found == actors_.end() ? nullptr : &found->second;
  const bool restarts = actor != nullptr && restart(*actor, worker, loss, !calls.empty());
  for (; !calls.empty(); calls.pop_back()) {
    const TaskPtr& call = calls.back();
    // A call that waited behind the fatal one spends none of its retries.
    const bool waited = restarts && calls.size() > 1 && actor->creation->definition->ordered;
    if (call->cancelled) {
      fail_task(call, Raised::cancelled, "");
    } else if (!restarts) {
      finish(call, {{actor == nullptr ? error_record(Raised::actor_died, "the actor has ended")
                                      : actor->end}});
    } else if (call->definition->retries != 0 && (waited || survives(*call, worker, loss))) {
      call->enter(Task::Stage::queued);
      actor->calls.push_front(call);
    } else {
      fail_task(call, Raised::actor_died,
                fmt::format("{} restarted before it answered: {}",
                            the_actor(actor->creation->definition->name),
                            describe_loss(*call, worker, loss)));
    }
  }
}

}  // namespace troupe
