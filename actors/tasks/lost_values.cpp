// How values outlast their nodes: tasks run again, and what saved states need is copied.

#include <algorithm>

#include "actors/tasks/task_table.hpp"

namespace troupe {
namespace {

std::string lost_record(const std::string& why) {
  return error_record(Raised::object_lost,
                      "a value has been lost with its node, and cannot be rebuilt: " + why);
}

}  // namespace

// ---- Rebuilding

void TaskTable::note_lost(RefId id, ObjectId object) {
  if (Value* value = values_.find(id);
      value != nullptr && object != 0 && header_of(value->record.bytes).object == object) {
    values_.clear(*value, Value::State::freed);
    rebuild(id, *value);
  }
}

void TaskTable::rebuild(RefId id, Value& value) {
  const TaskPtr task = value.task;
  value.state = Value::State::pending;
  if (task && task->stage() != Task::Stage::done) {
    return;
  }
  if (task) {
    task->enter(Task::Stage::waiting);
    if (may_retry(*task)) {
      std::ranges::for_each(task->inputs, [this](RefId input) { values_.hold(input); });
      tasks_.emplace(task->id, task);
      if (task->definition->kind == Definition::Kind::method) {
        repeated_calls_.push_back(task);
      }
      return rebuilding_.push_back(task);
    }
    task->enter(Task::Stage::done);
  }
  const std::string why = task ? task->definition->name + ", which made it, has no retries left"
                               : "it was put or generated, or its task may not run again";
  values_.drop_lineage(value);
  publish(id, value, {lost_record(why)});
}

/// An actor that runs one call at a time cannot repeat one while a later call waits for its result.
void TaskTable::abandon_stuck_calls() {
  std::erase_if(repeated_calls_,
                [](const TaskPtr& call) { return call->stage() == Task::Stage::done; });
  for (const TaskPtr& call : repeated_calls_) {
    const auto actor = actors_.find(call->definition->actor);
    if (actor == actors_.end() || !actor->second.started ||
        !actor->second.creation->definition->ordered) {
      continue;
    }
    Process& worker = processes_.at(actor->second.worker);
    if (!worker.tasks.empty() && worker.tasks.front() != call && waits_for(worker, call)) {
      call->cancelled = true;
      call->stage() == Task::Stage::running ? send(worker, {Op::cancel, call->id}) : void();
      finish(call, {{lost_record(call->definition->name +
                                 " made it, and a later call of that actor waits for it")}});
    }
  }
}

bool TaskTable::waits_for(const Process& worker, const TaskPtr& task) {
  std::unordered_set<RefId> seen;
  for (std::vector pending{task}; !pending.empty();) {
    const TaskPtr awaited = std::move(pending.back());
    pending.pop_back();
    if (!seen.insert(awaited->id).second) {
      continue;
    }
    std::vector<ProcessNumber> waiting;
    for (std::uint32_t index = 0; index < awaited->value_count(); ++index) {
      if (const Value* value = values_.find(awaited->id + index)) {
        std::ranges::copy(value->dependents, std::back_inserter(pending));
        std::ranges::copy(value->watchers, std::back_inserter(waiting));
      }
    }
    // A task gets its children's results without watching them.
    if (const auto caller = processes_.find(awaited->caller);
        caller != processes_.end() && !caller->second.tasks.empty() &&
        std::ranges::count(caller->second.tasks.front()->children, awaited->id) > 0) {
      waiting.push_back(awaited->caller);
    }
    for (const ProcessNumber number : waiting) {
      if (number == worker.number) {
        return true;
      }
      if (const auto other = processes_.find(number); other != processes_.end()) {
        std::ranges::copy(other->second.tasks, std::back_inserter(pending));
      }
    }
  }
  return false;
}

// ---- Saved states

void TaskTable::secure_state(Process& worker, std::uint64_t question, std::vector<RefId> ids) {
  Securing securing{worker.number, question};
  Holds holds;
  // Without what its constructor needs, it could not come back to that state.
  if (const auto actor = actors_.find(worker.actor);
      actor != actors_.end() && !actor->second.state) {
    const Task& creation = *actor->second.creation;
    std::ranges::copy(creation.inputs, std::back_inserter(ids));
    ids.push_back(scripts_.at(worker.script).settings.value("modules", RefId{0}));
    if (creation.arguments.stored) {
      securing.values.emplace_back(0, *holds.emplace_back(creation.arguments.stored));
    }
  }
  secure(std::move(ids), std::move(securing), std::move(holds));
}

void TaskTable::secure(std::vector<RefId> ids, Securing securing, Holds holds) {
  for (std::unordered_set<RefId> seen; !ids.empty();) {
    const RefId id = ids.back();
    ids.pop_back();
    Value* value = values_.find(id);
    if (value == nullptr || value->secured || !seen.insert(id).second) {
      continue;
    }
    // One that has yet to be made is copied then, without anybody waiting for that.
    value->precious = true;
    if (value->state == Value::State::ready) {
      const Hold& stored = value->record.stored;
      securing.values.emplace_back(id, stored ? *holds.emplace_back(stored) : 0);
      std::ranges::copy(references_in(value->record.bytes), std::back_inserter(ids));
    }
  }
  securing_[++last_ticket_] = std::move(securing);
  holds.empty() ? note_secured(last_ticket_, {}) : secure_(last_ticket_, std::move(holds));
}

void TaskTable::note_secured(std::uint64_t ticket, const std::vector<Result<>>& copies) {
  const Securing securing = std::move(securing_.extract(ticket).mapped());
  // What is lost already is no reason to refuse the state.
  const auto failed = std::ranges::find_if(
      copies, [](const Result<>& copy) { return !copy && copy.error().fault != Fault::lost; });
  auto copy = copies.begin();
  for (const auto& [id, object] : securing.values) {
    const bool copied = object == 0 || *copy++;
    if (Value* value = values_.find(id); value != nullptr && failed == copies.end()) {
      value->secured |= copied && value->state == Value::State::ready &&
                        header_of(value->record.bytes).object == object;
      copied ? void() : note_lost(id, object);
    }
  }
  const Json problem = failed == copies.end() ? Json() : Json(failed->error().message);
  send(securing.asker, {.op = Op::answer,
                        .a = securing.question,
                        .body = problem.dump(-1, ' ', false, Json::error_handler_t::replace)});
}

}  // namespace troupe
