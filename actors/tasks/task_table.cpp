// A task's way from its submission to its results.

#include "actors/tasks/task_table.hpp"

#include "actors/base/text.hpp"

namespace troupe {
namespace {

constexpr std::uint32_t most_results = 1'000'000;

}  // namespace

void TaskTable::define(Process& process, const Frame& frame) {
  check_unused(frame.a);
  const Json options = Json::parse(frame.body.substr(0, frame.c));
  const auto definition = std::make_shared<Definition>();
  definition->id = frame.a;
  definition->name = options.at("name");
  definition->tally = &history_.tally_for(definition->name);
  definition->script = process.script;
  definition->retries = options.value("retries", std::int64_t{0});
  definition->actor = options.value("method_of", RefId{0});
  if (definition->actor != 0) {
    definition->kind = Definition::Kind::method;
  } else {
    definition->demand = {
        checked(options.at("amounts")),   options.value("labels", Labels()),
        options.value("gpu_kind", ""),    options.value("soft", false),
        options.value("spread", false),   false,
        options.value("group", RefId{0}), options.value("bundle", std::int64_t{-1})};
    const Demand& demand = definition->demand;
    definition->variables = options.value("variables", Json::object()).dump();
    definition->queue = fmt::format("{} {} {} {} {} {}", process.script, demand.text(), demand.soft,
                                    demand.group, demand.bundle, definition->variables);
    definition->max_calls = options.value("max_calls", 0U);
  }
  if (const auto actor = options.find("actor"); actor != options.end() && definition->actor == 0) {
    definition->kind = Definition::Kind::actor;
    definition->actor_name = actor->value("name", "");
    definition->name_space = actor->value("namespace", "");
    definition->detached = actor->value("detached", false);
    definition->ordered = actor->value("ordered", true);
    definition->native = actor->contains("native") ? actor->at("native").dump() : "";
  }
  Value& value = add_value(process, frame.a);
  value.definition = definition;
  values_.set(value, record_from(process, frame.body.substr(frame.c)));
}

void TaskTable::submit(Process& process, const Frame& frame) {
  const auto task = std::make_shared<Task>();
  const Value* defined = values_.find(frame.b);
  task->id = frame.a;
  task->results = frame.c;
  task->dependencies = frame.d;
  task->inputs = ids_in(frame.body.substr(0, sizeof(RefId) * frame.d));
  if (defined == nullptr || !defined->definition || task->value_count() - 1 >= most_results ||
      task->inputs.size() != frame.d ||
      (defined->definition->kind == Definition::Kind::actor && task->results != 1)) {
    throw std::invalid_argument("a call that is not defined");
  }
  task->definition = defined->definition;
  task->arguments = record_from(process, frame.body.substr(sizeof(RefId) * frame.d));
  std::ranges::copy(references_in(task->arguments.bytes), std::back_inserter(task->inputs));
  task->inputs.push_back(frame.b);
  for (std::uint32_t index = 0; index < task->value_count(); ++index) {
    check_unused(task->id + index);
  }
  if (std::ranges::any_of(task->inputs,
                          [&](RefId input) { return input - task->id < task->value_count(); })) {
    throw std::invalid_argument("a call that takes its own result");
  }
  std::ranges::for_each(task->inputs, [this](RefId input) { values_.hold(input); });
  task->enter(Task::Stage::waiting);
  task->caller = process.number;
  task->order = ++last_task_;
  const auto actor = actors_.find(process.actor);
  Task* parent = process.tasks.empty() ? nullptr : process.tasks.front().get();
  if (const Task* origin = actor != actors_.end() ? actor->second.creation.get() : parent) {
    task->depth = origin->depth + 1;
    task->lasting = origin->lasting;
    task->ancestor = process.actor != 0 ? process.actor : origin->ancestor;
  }
  if (parent != nullptr &&
      (actor == actors_.end() || actor->second.creation->definition->ordered)) {
    parent->children.push_back(task->id);
  }
  task->lasting |= task->definition->detached;
  for (std::uint32_t index = 0; index < task->value_count(); ++index) {
    add_value(process, task->id + index).task = task;
  }
  tasks_.emplace(task->id, task);
  if (task->definition->kind != Definition::Kind::function) {
    task->definition->kind == Definition::Kind::actor ? add_actor(task) : add_call(task);
  }
  if (scripts_.at(process.script).ended && !task->lasting) {
    task->definition->kind == Definition::Kind::actor
        ? end_actor(task->id, "its script has ended", true)
        : fail_task(task, Raised::cancelled, "");
  }
  await_inputs(task);
}

void TaskTable::await_inputs(const TaskPtr& task) {
  if (task->stage() == Task::Stage::done) {
    return;
  }
  task->enter(Task::Stage::waiting);
  for (const RefId input : std::span(task->inputs).first(task->dependencies)) {
    Value& value = *values_.find(input);
    if (value.state == Value::State::freed) {
      rebuild(input, value);
    }
    if (value.state == Value::State::pending) {
      value.dependents.push_back(task);
      ++task->awaited;
    }
  }
  if (task->awaited == 0) {
    advance(task);
  }
}

void TaskTable::advance(const TaskPtr& task) {
  if (task->stage() != Task::Stage::waiting) {
    return;
  }
  for (const RefId input : std::span(task->inputs).first(task->dependencies)) {
    if (Value& value = *values_.find(input);
        header_of(value.record.bytes).raised != Raised::nothing) {
      value.seen = true;
      return task->definition->kind == Definition::Kind::actor ? note_created(task, value.record)
                                                               : finish(task, {value.record});
    }
  }
  enqueue(task);
}

// ---- Results

void TaskTable::take_result(Process& worker, const Frame& frame) {
  worker.results.push_back(record_from(worker, frame.body));
  const auto verdict = static_cast<Verdict>(frame.d);
  if (verdict == Verdict::more) {
    return;
  }
  std::vector<Record> records = std::exchange(worker.results, {});
  const TaskPtr task = take_from(worker, frame.a);
  if (!task) {
    return;
  }
  const Raised raised = header_of(records.back().bytes).raised;
  history_.note_try(in_history(worker), *task, now_,
                    raised != Raised::nothing && raised != Raised::cancelled);
  const auto actor = actors_.find(worker.actor);
  if (actor != actors_.end() && actor->second.end.empty() && worker.state) {
    keep_state(actor->second, std::exchange(worker.state, std::nullopt));
  }
  if (actor != actors_.end() && task->definition->kind == Definition::Kind::method) {
    actor->second.creation->note_progress();
  }
  if (verdict == Verdict::exit) {
    end_actor(worker.actor, "it has called exit_actor", false);
  }
  if (task->definition->kind == Definition::Kind::actor) {
    note_created(task, records.back());
  } else if (verdict == Verdict::retry && may_retry(*task)) {
    enqueue(task, true);
  } else {
    finish(task, std::move(records));
  }
  after_task(worker, *task->definition);
}

void TaskTable::take_item(Process& worker, const Frame& frame) {
  Record record = record_from(worker, frame.body);
  const auto task = tasks_.find(frame.a);
  // A generator that runs again repeats its first items.
  if (task == tasks_.end() || frame.c != task->second->items) {
    return;
  }
  check_unused(frame.b);
  ++task->second->items;
  task->second->note_progress();
  if (const auto caller = processes_.find(task->second->caller); caller != processes_.end()) {
    send(caller->second, {Op::item, frame.a, frame.b, frame.c, 0, record.bytes});
    values_.set(add_value(caller->second, frame.b), std::move(record));
  }
}

bool TaskTable::may_retry(Task& task) const {
  const std::int64_t limit = task.definition->retries;
  const bool allowed = !task.cancelled && task.stage() != Task::Stage::done &&
                       (limit < 0 || task.retries < limit) &&
                       (task.lasting || !scripts_.at(task.definition->script).ended);
  task.retries += allowed ? 1 : 0;
  return allowed;
}

void TaskTable::fail_task(const TaskPtr& task, Raised raised, const std::string& text) {
  finish(task, {{error_record(raised, raised == Raised::cancelled
                                          ? task->definition->name + " was cancelled"
                                          : text)}});
}

void TaskTable::finish(const TaskPtr& task, std::vector<Record> records) {
  const Task::Stage stage = task->stage();
  if (stage == Task::Stage::done) {
    return;
  }
  task->enter(Task::Stage::done);
  history_.note_end(*task, records.back().bytes);
  const bool one_each = records.size() == task->value_count();
  // An actor that keeps its state would have the call in it twice.
  const auto actor = actors_.find(task->definition->actor);
  const bool repeatable = shares_.is_elastic() &&
                          task->definition->kind != Definition::Kind::actor &&
                          task->definition->retries != 0 && task->results != generates &&
                          (actor == actors_.end() || !actor->second.state);
  for (std::uint32_t index = 0; index < task->value_count(); ++index) {
    const RefId id = task->id + index;
    Record record = one_each ? std::move(records[index]) : records.back();
    // Its error is told of even if nobody has kept a reference.
    const bool unreferenced = values_.find(id) == nullptr;
    Value& value = values_.add(id);
    if (unreferenced) {
      value.script = task->definition->script;
    }
    // One that only a lineage pins gives up its object again.
    values_.release(id, 0);
    value.seen |= !one_each && index > 0;
    if (value.state != Value::State::ready && (unreferenced || value.task == task)) {
      value.task = task;
      repeatable&& record.stored && !unreferenced ? values_.keep_lineage(value)
                                                  : values_.drop_lineage(value);
      if (!unreferenced && task->caller != 0) {
        send(task->caller, {.op = Op::ready, .a = id, .body = record.bytes});
      }
      publish(id, value, std::move(record));
    }
  }
  // An actor keeps the arguments of its constructor, for restarts.
  if (task->definition->kind != Definition::Kind::actor) {
    std::ranges::for_each(task->inputs, [this](RefId input) { values_.release(input); });
    task->note_progress();
    task->arguments = task->heirs > 0 ? std::move(task->arguments) : Record();
  }
  // Later calls of the same caller may have waited behind this one.
  if (task->definition->kind == Definition::Kind::method && stage == Task::Stage::waiting) {
    queue_call(task);
  }
  task->children = {};
  ++tasks_done_;
  tasks_.erase(task->id);
}

void TaskTable::publish(RefId id, Value& value, Record record) {
  values_.set(value, std::move(record));
  if (value.precious) {
    secure({id}, {}, {});
  }
  for (const ProcessNumber watcher : std::exchange(value.watchers, {})) {
    send(watcher, {.op = Op::ready, .a = id, .body = value.record.bytes});
  }
  for (TaskPtr& dependent : std::exchange(value.dependents, {})) {
    if (--dependent->awaited == 0) {
      unblocked_.push_back(std::move(dependent));
    }
  }
}

void TaskTable::watch(Process& process, RefId id) {
  Value* value = values_.find(id);
  if (value != nullptr && value->state == Value::State::freed) {
    rebuild(id, *value);
  }
  if (value == nullptr || value->state == Value::State::ready) {
    send(process, {.op = Op::ready,
                   .a = id,
                   .body = value == nullptr ? unknown_reference() : value->record.bytes});
  } else if (std::ranges::count(value->watchers, process.number) == 0) {
    value->watchers.push_back(process.number);
  }
}

void TaskTable::note_unused(RefId id, Value& value) {
  const Raised raised = header_of(value.record.bytes).raised;
  const bool follows_from_another =
      raised == Raised::cancelled || raised == Raised::actor_died || raised == Raised::object_lost;
  if (raised != Raised::nothing && !follows_from_another && !std::exchange(value.seen, true)) {
    warn(value.script, fmt::format("Unhandled error, which nobody has fetched: {}",
                                   trim(text_in(value.record.bytes))));
  }
  if (const auto actor = actors_.find(id);
      actor != actors_.end() &&
      (!actor->second.creation->definition->detached || !actor->second.end.empty())) {
    end_actor(id, "its last handle has gone", false);
    actors_.erase(id);
  }
}

// ---- Cancelling

void TaskTable::cancel(RefId id, bool force, bool recursive) {
  const Value* value = values_.find(id);
  for (std::vector pending{value != nullptr && value->task ? value->task->id : id};
       !pending.empty();) {
    const auto found = tasks_.find(pending.back());
    pending.pop_back();
    if (found == tasks_.end() || found->second->definition->kind == Definition::Kind::actor) {
      continue;
    }
    const TaskPtr task = found->second;
    task->cancelled = true;
    if (recursive) {
      std::ranges::copy(std::exchange(task->children, {}), std::back_inserter(pending));
    }
    if (task->stage() != Task::Stage::running) {
      fail_task(task, Raised::cancelled, "");
    } else if (Process& worker = processes_.at(task->worker);
               force && worker.actor == 0 && worker.tasks.front() == task) {
      dismiss(worker, true);
    } else {
      send(worker, {Op::cancel, task->id});
    }
  }
}

}  // namespace troupe
