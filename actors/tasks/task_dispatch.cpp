// How the task table gives tasks to workers, and what it does when those end.

#include "actors/base/text.hpp"
#include "actors/tasks/task_table.hpp"

namespace troupe {
namespace {

/// A worker gets tasks ahead of time only if they are so quick that a round trip would show. It
/// gives them back if one turns out slow.
constexpr Duration quick_task = 1ms;
constexpr std::uint32_t quick_runs_needed = 8;
constexpr std::size_t longest_pipeline = 64;

constexpr Duration silent_wait = 5s;
constexpr std::size_t most_definitions = 1000;
constexpr Duration idle_worker_limit = 10s;
/// For those beyond one for each CPU, and for all while others cannot be started.
constexpr Duration spare_worker_limit = 1s;
/// If no blocked task has gone on for so long, they may be waiting for tasks that have not begun.
constexpr Duration deadlock_suspected = 500ms;

int threads_of(const Grant& grant) {
  return static_cast<int>(std::clamp(amount_of(grant.amounts, "CPU"), 1.0, 1e6));
}

std::uint64_t memory_of(const Grant& grant) {
  return static_cast<std::uint64_t>(amount_of(grant.amounts, "memory"));
}

}  // namespace

TaskPtr TaskTable::Queue::front() {
  while (size > 0 && by_depth.begin()->second.front()->stage() != Task::Stage::queued) {
    pop();
  }
  return size == 0 ? nullptr : by_depth.begin()->second.front();
}

void TaskTable::Queue::pop() {
  --size;
  by_depth.begin()->second.pop_front();
  if (by_depth.begin()->second.empty()) {
    by_depth.erase(by_depth.begin());
  }
}

void TaskTable::enqueue(const TaskPtr& task, bool first) {
  if (task->stage() == Task::Stage::done) {
    return;
  }
  task->enter(Task::Stage::queued);
  const Definition& definition = *task->definition;
  if (definition.kind == Definition::Kind::method) {
    return queue_call(task);
  }
  if (!definition.native.empty()) {
    return run_on(worker_for(*task, {.host = native_host}), task);
  }
  const bool for_actor = definition.kind == Definition::Kind::actor;
  const auto add = [&](const std::string& name, const Demand& demand) {
    const auto [entry, fresh] = queues_.try_emplace(name);
    if (fresh) {
      entry->second.demand = demand;
      entry->second.explain_at = now_ + silent_wait;
    }
    std::deque<TaskPtr>& tasks = entry->second.by_depth[task->depth];
    first ? tasks.push_front(task) : tasks.push_back(task);
    ++entry->second.size;
  };
  if (for_actor || definition.demand.spread || task->lasting) {
    Demand demand = shares_.steer(definition.demand, for_actor);
    demand.lasting = task->lasting;
    add(fmt::format("{} {} {} {}", definition.queue, demand.text(), for_actor, task->lasting),
        demand);
  } else {
    add(definition.queue, definition.demand);
  }
  should_dispatch_ = true;
}

void TaskTable::dispatch() {
  reserve_groups();
  std::vector<std::pair<TaskPtr, decltype(queues_)::iterator>> heads;
  for (auto queue = queues_.begin(); queue != queues_.end(); ++queue) {
    if (TaskPtr head = queue->second.front()) {
      heads.emplace_back(std::move(head), queue);
    }
  }
  std::ranges::sort(
      heads, {}, [](const auto& head) { return std::pair(~head.first->depth, head.first->order); });
  for (const auto& [head, queue] : heads) {
    serve(queue->first, queue->second);
    // A queue behind this one would otherwise wait for as long as the pipelines stay full.
    if (heads.size() == 1) {
      fill_pipelines(queue->first, queue->second);
    }
  }
  std::erase_if(queues_, [](const auto& queue) { return queue.second.size == 0; });
}

void TaskTable::serve(const std::string& name, Queue& queue) {
  while (const TaskPtr task = queue.front()) {
    if (has_too_many_blocked(*task)) {
      return;
    }
    const auto has_worker = [&](const Grant& grant) {
      const auto idle = idle_.find(kind_of(*task->definition, grant));
      return task->definition->kind == Definition::Kind::function && idle != idle_.end() &&
             !idle->second.empty();
    };
    if (std::optional<Grant> grant = shares_.take(queue.demand, has_worker)) {
      queue.pop();
      queue.explain_at = now_ + silent_wait;
      Process& worker = worker_for(*task, std::move(*grant));
      worker.queue = name;
      run_on(worker, task);
    } else if (const Result<> possible = shares_.want(queue.demand, queue.size); !possible) {
      queue.pop();
      const std::string text =
          fmt::format("{} cannot be placed: {}", task->definition->name, possible.error().text());
      task->definition->kind == Definition::Kind::actor
          ? note_created(task, {error_record(Raised::unschedulable, text)})
          : fail_task(task, Raised::unschedulable, text);
    } else {
      return;
    }
  }
}

/// Each blocked task has a process and lends its CPU, with which the next would begin and block.
bool TaskTable::has_too_many_blocked(const Task& task) {
  constexpr std::size_t always_allowed = 8;
  if (blocked_.size() < always_allowed || task.depth > *blocked_.begin() ||
      task.definition->kind != Definition::Kind::function) {
    return false;
  }
  const std::size_t allowed =
      always_allowed + static_cast<std::size_t>(2 * shares_.cpus()) + further_blocked_;
  if (blocked_.size() < allowed) {
    return false;
  }
  const bool others_run = std::ranges::any_of(processes_, [](const auto& entry) {
    const Process& worker = entry.second;
    return worker.actor == 0 && !worker.tasks.empty() && !worker.blocked &&
           worker.tasks.front()->depth > 0;
  });
  if (now_ - last_unblocking_ > (others_run ? 10 : 1) * deadlock_suspected) {
    last_unblocking_ = now_;
    further_blocked_ += allowed / 2;
  }
  return true;
}

void TaskTable::fill_pipelines(const std::string& name, Queue& queue) {
  // When a node is lost, nobody knows which of the tasks that it was sent have run.
  const auto is_quick = [this](const TaskPtr& task) {
    return task && task->definition->quick_runs >= quick_runs_needed &&
           (task->definition->retries != 0 || !shares_.is_elastic());
  };
  if (!is_quick(queue.front()) || !pending_groups_.empty()) {
    return;
  }
  std::vector<Process*> workers;
  for (auto& [number, worker] : processes_) {
    if (worker.actor == 0 && !worker.tasks.empty() && worker.tasks.size() <= longest_pipeline / 2 &&
        !worker.blocked && !worker.leaving && is_quick(worker.tasks.back()) &&
        now_ - worker.since < quick_task && worker.queue == name) {
      workers.push_back(&worker);
    }
  }
  const std::size_t each = workers.empty() ? 0 : queue.size / workers.size() + 1;
  for (Process* worker : workers) {
    for (std::size_t given = 0; given < each && worker->tasks.size() < longest_pipeline; ++given) {
      const TaskPtr task = queue.front();
      if (!is_quick(task) || task->depth != worker->tasks.front()->depth) {
        break;
      }
      queue.pop();
      run_on(*worker, task);
    }
  }
}

std::string TaskTable::kind_of(const Definition& definition, const Grant& grant) {
  return fmt::format("{} {} {} {} {} {}", grant.host, definition.script, threads_of(grant),
                     memory_of(grant), fmt::join(grant.gpus, ","), definition.variables);
}

TaskTable::Process& TaskTable::worker_for(const Task& task, Grant grant) {
  const Definition& definition = *task.definition;
  std::string kind = kind_of(definition, grant);
  const bool for_actor = definition.kind == Definition::Kind::actor;
  if (const auto idle = idle_.find(kind);
      !for_actor && idle != idle_.end() && !idle->second.empty()) {
    Process& worker = processes_.at(idle->second.back());
    idle->second.pop_back();
    worker.grant = std::move(grant);
    return worker;
  }
  Process& worker = add_process(grant.host, std::nullopt);
  worker.script = definition.script;
  worker.kind = std::move(kind);
  if (for_actor) {
    worker.actor = task.id;
    worker.concurrent = !definition.ordered;
    actors_.at(task.id).worker = worker.number;
  }
  const Json start{{"number", worker.number},
                   {"script", worker.script},
                   {"settings", scripts_.at(worker.script).settings},
                   {"variables", Json::parse(definition.variables)},
                   {"gpus", grant.gpus},
                   {"threads", threads_of(grant)},
                   {"memory", memory_of(grant)}};
  order_for(worker).set_start(definition.native.empty() ? start.dump() : definition.native);
  worker.grant = std::move(grant);
  return worker;
}

void TaskTable::run_on(Process& worker, const TaskPtr& task) {
  const Definition& definition = *task->definition;
  if (!worker.definitions.contains(definition.id)) {
    if (worker.definitions.size() >= most_definitions) {
      worker.definitions.clear();
      send(worker, {Op::forget});
    }
    worker.definitions.insert(definition.id);
    send(worker, {Op::given, definition.id, 0, 1, 0, values_.find(definition.id)->record.bytes});
  }
  // One that is being rebuilt has no record. An actor waits for it, and others give the task back.
  for (const RefId input : std::span(task->inputs).first(task->dependencies)) {
    send(worker, {.op = Op::given, .a = input, .body = values_.find(input)->record.bytes});
  }
  if (definition.kind == Definition::Kind::actor) {
    if (const std::optional<Record>& state = actors_.at(task->id).state) {
      send(worker, {Op::given, 0, 0, 2, 0, state->bytes});
    }
  }
  send(worker, {Op::run, task->id, definition.id, task->results, 0, task->arguments.bytes});
  if (worker.tasks.empty()) {
    worker.since = now_;
    worker.name = definition.kind == Definition::Kind::method ? worker.name : definition.name;
  }
  task->enter(Task::Stage::running);
  task->sent = now_;
  task->worker = worker.number;
  worker.tasks.push_back(task);
}

TaskPtr TaskTable::take_from(Process& worker, RefId task) {
  const auto found =
      std::ranges::find(worker.tasks, task, [](const TaskPtr& one) { return one->id; });
  if (found == worker.tasks.end()) {
    return nullptr;
  }
  if (found == worker.tasks.begin() && worker.actor == 0) {
    set_blocked(worker, false);
    Definition& definition = *(*found)->definition;
    const bool quick = now_ - worker.since < quick_task && definition.max_calls == 0;
    worker.since = worker.leaving ? worker.since : now_;
    // One slow run may only mean that the machine was busy.
    definition.quick_runs = quick ? std::min(definition.quick_runs + 1, 4 * quick_runs_needed)
                                  : definition.quick_runs / 2;
    worker.limited_calls += definition.max_calls > 0 ? 1 : 0;
    if (worker.tasks.size() > 1) {
      worker.name = worker.tasks[1]->definition->name;
    }
  }
  TaskPtr taken = std::move(*found);
  worker.tasks.erase(found);
  return taken;
}

void TaskTable::take_back(Process& worker, RefId id) {
  if (worker.actor != 0) {
    // Its constructor lacks an argument, whose rebuilding may need the resources that it holds.
    worker.false_start = id == worker.actor && !worker.tasks.empty() && worker.tasks[0]->id == id;
    return dismiss(worker, true);
  }
  const TaskPtr task = take_from(worker, id);
  if (!task) {
    return;
  }
  task->definition->quick_runs = 0;
  const auto is_ready = [this](RefId input) {
    return values_.find(input)->state == Value::State::ready;
  };
  if (task->cancelled) {
    fail_task(task, Raised::cancelled, "");
  } else if (std::ranges::all_of(std::span(task->inputs).first(task->dependencies), is_ready)) {
    enqueue(task, true);
  } else {
    await_inputs(task);
  }
  after_task(worker, *task->definition);
}

void TaskTable::after_task(Process& worker, Definition& definition) {
  if (const auto actor = actors_.find(worker.actor); actor != actors_.end()) {
    return feed(actor->second);
  }
  should_dispatch_ = true;
  if (!worker.tasks.empty() || worker.leaving || worker.actor != 0) {
    return;
  }
  if ((definition.max_calls > 0 && worker.limited_calls >= definition.max_calls) ||
      scripts_.at(worker.script).ended) {
    // It keeps its grant until it has ended, as it may still hold a GPU's memory.
    return dismiss(worker, false);
  }
  release_grant(worker);
  idle_[worker.kind].push_back(worker.number);
}

void TaskTable::release_grant(Process& worker) {
  set_blocked(worker, false);
  if (const std::optional<Grant> grant = std::exchange(worker.grant, std::nullopt)) {
    shares_.give_back(*grant);
    should_dispatch_ = true;
  }
}

void TaskTable::set_blocked(Process& worker, bool blocked) {
  if (worker.blocked == blocked || worker.actor != 0 || worker.tasks.empty() || !worker.grant) {
    return;
  }
  worker.blocked = blocked;
  shares_.lend_cpus(*worker.grant, blocked ? 1 : -1);
  if (!blocked || blocked_.empty()) {
    last_unblocking_ = now_;
  }
  const Task& task = *worker.tasks.front();
  task.definition->quick_runs = 0;
  blocked ? void(blocked_.insert(task.depth)) : void(blocked_.extract(task.depth));
  further_blocked_ = blocked_.empty() ? 0 : further_blocked_;
  should_dispatch_ = true;
}

void TaskTable::explain_waiting() {
  const auto runs_task = [](const auto& entry) {
    return entry.second.actor == 0 && !entry.second.tasks.empty() && !entry.second.blocked;
  };
  for (auto& [name, queue] : queues_) {
    // While tasks run, waiting is the usual thing. A shortage has been explained already.
    if (const TaskPtr task = queue.front(); task && now_ > queue.explain_at &&
                                            !shares_.has_shortage() &&
                                            std::ranges::none_of(processes_, runs_task)) {
      queue.explain_at = Instant::max();
      const char* why = "Actors or placement groups hold that; troupe.init() can declare more";
      if (shares_.is_elastic()) {
        why = "No node has that free";
      } else if (queue.demand.amounts.contains("GPU") && shares_.waits_for_other_runs()) {
        why = "Other runs on this machine are using its GPUs";
      }
      warn(task->definition->script,
           fmt::format("{} waits for {}. {}", task->definition->name, queue.demand.text(), why));
    }
  }
}

void TaskTable::retire_idle_workers() {
  std::vector<Process*> idle;
  for (const auto& [kind, numbers] : idle_) {
    for (const ProcessNumber number : numbers) {
      idle.push_back(&processes_.at(number));
    }
  }
  std::ranges::sort(idle, std::greater(), [](const Process* worker) { return worker->since; });
  const auto kept = static_cast<std::size_t>(shares_.cpus()) + 1;
  for (std::size_t place = 0; place < idle.size(); ++place) {
    const bool is_spare = place >= kept || shares_.has_shortage();
    if (now_ - idle[place]->since > (is_spare ? spare_worker_limit : idle_worker_limit)) {
      dismiss(*idle[place], false);
    }
  }
  std::erase_if(idle_, [](const auto& entry) { return entry.second.empty(); });
}

}  // namespace troupe
