// The task table's actors. An actor is a worker that a task has made, and that runs only its
// methods.

#include "actors/base/text.hpp"
#include "actors/tasks/task_table.hpp"

namespace troupe {
namespace {

/// Further calls wait in the table, and so cost the actor's process no memory.
constexpr std::size_t most_sent_calls = 1000;

}  // namespace

void TaskTable::add_actor(const TaskPtr& creation) {
  actors_[creation->id].creation = creation;
  const Definition& definition = *creation->definition;
  if (!definition.actor_name.empty() &&
      !names_.try_emplace({definition.name_space, definition.actor_name}, creation->id).second) {
    end_actor(creation->id, "its name is taken", true);
  } else if (definition.detached) {
    values_.hold(creation->id);
  } else if (const auto parent = actors_.find(creation->ancestor);
             parent != actors_.end() && parent->second.end.empty()) {
    parent->second.children.insert(creation->id);
  }
}

// ---- Calls

void TaskTable::add_call(const TaskPtr& call) {
  const auto found = actors_.find(call->definition->actor);
  if (found != actors_.end() && found->second.end.empty() &&
      found->second.creation->definition->ordered &&
      (call->dependencies > 0 || found->second.held.contains(call->caller))) {
    found->second.held[call->caller].push_back(call);
  }
}

void TaskTable::queue_call(const TaskPtr& call) {
  const auto found = actors_.find(call->definition->actor);
  if (found == actors_.end() || !found->second.end.empty()) {
    if (Value* creation = values_.find(call->definition->actor)) {
      creation->seen = true;
    }
    return finish(
        call, {{found == actors_.end()
                    ? error_record(Raised::actor_died, "the actor has ended, or is of another run")
                    : found->second.end}});
  }
  PythonActor& actor = found->second;
  const auto held = actor.held.find(call->caller);
  if (call->retries > 0) {
    actor.calls.push_front(call);
  } else if (held == actor.held.end()) {
    actor.calls.push_back(call);
  } else {
    std::deque<TaskPtr>& calls = held->second;
    for (; !calls.empty() && calls.front()->stage() != Task::Stage::waiting; calls.pop_front()) {
      actor.calls.push_back(std::move(calls.front()));
    }
    if (calls.empty()) {
      actor.held.erase(held);
    }
  }
  feed(actor);
}

void TaskTable::feed(PythonActor& actor) {
  if (!actor.started || !actor.end.empty()) {
    return;
  }
  Process& worker = processes_.at(actor.worker);
  // A concurrent actor's calls may wait for later ones, so it must be sent them all.
  const std::size_t most = actor.creation->definition->ordered ? most_sent_calls : SIZE_MAX;
  for (; !actor.calls.empty() && worker.tasks.size() < most; actor.calls.pop_front()) {
    if (actor.calls.front()->stage() == Task::Stage::queued) {
      run_on(worker, actor.calls.front());
    }
  }
}

// ---- Lives

void TaskTable::note_created(const TaskPtr& creation, const Record& result) {
  const auto found = actors_.find(creation->id);
  if (found == actors_.end() || !found->second.end.empty()) {
    return;
  }
  const Raised raised = header_of(result.bytes).raised;
  const std::string text(text_in(result.bytes));
  finish(creation, {result});
  if (raised == Raised::nothing) {
    found->second.started = true;
    found->second.started_at = now_;
    return feed(found->second);
  }
  if (raised == Raised::unschedulable) {
    found->second.end = error_record(raised, text);
  }
  found->second.failed = true;
  end_actor(creation->id, "it could not be made: " + text, false);
}

void TaskTable::keep_state(PythonActor& actor, std::optional<Record> state) {
  for (const RefId inner : references_in(state ? std::string_view(state->bytes) : "")) {
    values_.hold(inner);
  }
  for (const RefId inner : references_in(actor.state ? std::string_view(actor.state->bytes) : "")) {
    values_.release(inner);
  }
  actor.state = std::move(state);
}

void TaskTable::end_actor(RefId id, const std::string& why, bool at_once) {
  const auto found = actors_.find(id);
  if (found == actors_.end() || found->second.creation->inputs.empty()) {
    return;
  }
  PythonActor& actor = found->second;
  const TaskPtr creation = actor.creation;
  const Definition& definition = *creation->definition;
  remember_end(actor, why);
  if (actor.end.empty()) {
    actor.end = error_record(Raised::actor_died, fmt::format("{} has ended: {}",
                                                             the_actor(definition.actor_name.empty()
                                                                           ? definition.name
                                                                           : definition.actor_name),
                                                             why));
  }
  finish(creation, {{actor.end}});
  creation->dependencies = 0;
  creation->arguments = {};
  std::ranges::for_each(std::exchange(creation->inputs, {}),
                        [this](RefId input) { values_.release(input); });
  keep_state(actor, std::nullopt);
  const auto name = names_.find({definition.name_space, definition.actor_name});
  const bool had_name = name != names_.end() && name->second == id;
  if (had_name) {
    names_.erase(name);
  }
  if (definition.detached && (had_name || definition.actor_name.empty())) {
    values_.release(id);
  }
  if (actor.worker != 0) {
    Process& worker = processes_.at(actor.worker);
    dismiss(worker, at_once || (!worker.tasks.empty() && scripts_.at(worker.script).ended));
  }
  std::deque<TaskPtr> calls = std::exchange(actor.calls, {});
  for (const auto& [caller, held] : std::exchange(actor.held, {})) {
    calls.insert(calls.end(), held.begin(), held.end());
  }
  for (const TaskPtr& call : calls) {
    if (Value* value = values_.find(id)) {
      value->seen = true;
    }
    finish(call, {{actor.end}});
  }
  if (const auto parent = actors_.find(creation->ancestor); parent != actors_.end()) {
    parent->second.children.erase(id);
  }
  end_children_of(actor);
}

void TaskTable::end_children_of(PythonActor& actor) {
  std::ranges::copy(std::exchange(actor.children, {}), std::back_inserter(orphans_));
}

pb::ActorList::Entry TaskTable::describe(const PythonActor& actor) const {
  const Task& creation = *actor.creation;
  pb::ActorList::Entry row;
  row.set_id(creation.id);
  row.set_parent(creation.definition->detached ? 0 : creation.ancestor);
  row.set_python(true);
  row.set_name(creation.definition->actor_name);
  row.set_type(creation.definition->name);
  row.set_restarts(actor.restarts);
  std::size_t queued = actor.calls.size();
  if (const auto worker = processes_.find(actor.worker); worker != processes_.end()) {
    row.set_node(agents_.at(worker->second.host));
    row.set_pid(worker->second.pid);
    queued += std::max<std::size_t>(worker->second.tasks.size(), 1) - 1;
  }
  row.set_queued(static_cast<std::uint32_t>(queued));
  const char* beginning = actor.worker == 0 ? "pending" : "starting";
  row.set_state(actor.started ? "running" : (row.restarts() > 0 ? "restarting" : beginning));
  return row;
}

pb::ActorList TaskTable::actors() const {
  pb::ActorList list;
  for (const auto& [id, actor] : actors_) {
    // The directory lists the C++ ones.
    if (actor.creation->definition->native.empty() && actor.end.empty()) {
      *list.add_actors() = describe(actor);
    }
  }
  return list;
}

void TaskTable::remember_end(const PythonActor& actor, const std::string& why) {
  constexpr std::size_t longest_reason = 2000;
  if (actor.creation->definition->native.empty()) {
    pb::ActorList::Entry row = describe(actor);
    if (row.pid() == 0) {
      row.set_node(actor.last_node);
      row.set_pid(actor.last_pid);
    }
    row.set_state(actor.failed ? "failed" : "ended");
    row.set_queued(0);
    row.set_end(why.substr(why.size() - std::min(why.size(), longest_reason)));
    history_.note_ended_actor(std::move(row));
  }
}

}  // namespace troupe
