// What Python asks of the task table now and then, in JSON.

#include <boost/algorithm/hex.hpp>

#include "actors/tasks/task_table.hpp"

namespace troupe {

void TaskTable::answer(Process& process, const Frame& frame) {
  const Json question = Json::parse(frame.body);
  if (question.at("topic") == "farewell" && scripts_.contains(process.number)) {
    Script& script = scripts_.at(process.number);
    script.farewell = frame.a;
    script.failure = question.at("failure");
    end_script(process.number);
    for (const auto& [id, count] : std::exchange(process.references, {})) {
      values_.release(id, count);
    }
    return;
  }
  if (question.at("topic") == "secure") {
    return secure_state(process, frame.a, question.at("ids"));
  }
  const Json reply = reply_to(process, question.at("topic"), question);
  if (frame.a != 0) {
    send(process, {.op = Op::answer,
                   .a = frame.a,
                   .body = reply.dump(-1, ' ', false, Json::error_handler_t::replace)});
  }
}

nlohmann::json TaskTable::reply_to(Process& process, const std::string& topic,
                                   const Json& question) {
  Json reply;
  if (topic == "settings") {
    Script& script = scripts_.at(process.script);
    script.settings = question.at("settings").get<Json::object_t>();
    script.wants_logs = question.at("wants_logs");
    // Its modules are needed for as long as any worker may start.
    if (const RefId modules = script.settings.value("modules", RefId{0}); modules != 0) {
      values_.hold(modules);
    }
  } else if (topic == "false_start" && !process.kind.empty()) {
    note_shortage(agents_[process.host], question.at("how"));
    process.false_start = true;
    dismiss(process, true);
  } else if (topic == "cancel") {
    cancel(question.at("id"), question.at("force"), question.at("recursive"));
  } else if (topic == "kill") {
    const auto victim = actors_.find(question.at("id"));
    if (victim != actors_.end() && victim->second.worker != 0 && question.at("may_restart")) {
      victim->second.started = false;
      dismiss(processes_.at(victim->second.worker), true);
    } else if (!question.at("may_restart")) {
      end_actor(question.at("id"), "it was killed by troupe.kill", true);
    }
  } else if (topic == "actor") {
    reply = find_actor(process, question);
  } else if (const auto actor = actors_.find(process.actor);
             topic == "restarts" && actor != actors_.end()) {
    reply = actor->second.restarts;
  } else if (topic == "names") {
    reply = Json::array();
    for (const auto& [name, id] : names_) {
      reply.push_back({{"namespace", name.first}, {"name", name.second}});
    }
  } else if (topic == "nodes") {
    reply = Json::array();
    for (const NodeOffer& node : shares_.nodes()) {
      reply.push_back(
          {{"name", node.name},
           {"host", node.host},
           {"address", addresses_.contains(node.name) ? addresses_.at(node.name) : node.host},
           {"total", node.total},
           {"free", node.free},
           {"labels", node.labels}});
    }
  } else if (topic == "add_group") {
    add_group(process, question);
  } else if (topic == "remove_group") {
    remove_group(question.at("id"));
  } else if (topic == "groups") {
    reserve_groups();
    reply = describe_groups();
  }
  return reply;
}

nlohmann::json TaskTable::find_actor(Process& process, const Json& question) {
  const auto name = names_.find({question.at("namespace"), question.at("name")});
  const auto actor =
      actors_.find(name != names_.end() ? name->second : question.value("id", RefId{0}));
  if (actor == actors_.end() || !actor->second.end.empty() ||
      values_.find(actor->first)->references == 0) {
    return nullptr;
  }
  const Task& creation = *actor->second.creation;
  hold(process, creation.id);
  hold(process, creation.definition->id);
  return {{"id", creation.id}, {"definition", creation.definition->id}};
}

// ---- Placement groups

void TaskTable::add_group(Process& process, const Json& question) {
  const RefId id = question.at("id");
  check_unused(id);
  const bool lasting = question.at("detached");
  std::string record = boost::algorithm::unhex(question.at("record").get<std::string>());
  std::vector<Demand> bundles;
  for (const Json& amounts : question.at("bundles")) {
    bundles.push_back({.amounts = checked(amounts), .lasting = lasting});
  }
  const std::map<std::string, ShareTable::Strategy> strategies{
      {"PACK", ShareTable::Strategy::pack},
      {"SPREAD", ShareTable::Strategy::spread},
      {"STRICT_PACK", ShareTable::Strategy::strict_pack},
      {"STRICT_SPREAD", ShareTable::Strategy::strict_spread}};
  shares_.add_group(id, std::move(bundles), strategies.at(question.at("strategy")));
  groups_[id] = {question, std::move(record), process.script, lasting};
  pending_groups_.push_back(id);
  // The table keeps this reference, so that anyone can ask whether the group is ready.
  values_.add(id).script = process.script;
  values_.hold(id);
  should_dispatch_ = true;
}

void TaskTable::reserve_groups() {
  // On a cluster a group keeps what it has while it waits, so two must not reserve at once.
  bool waits = false;
  for (const RefId id : std::vector(pending_groups_)) {
    const Result<bool> reserved = waits && shares_.is_elastic() ? false : shares_.reserve(id);
    if (reserved == false) {
      waits = true;
      continue;
    }
    std::erase(pending_groups_, id);
    publish(
        id, *values_.find(id),
        {reserved ? groups_.at(id).record
                  : error_record(Raised::unschedulable, "the placement group cannot be placed: " +
                                                            reserved.error().text())});
    if (!reserved) {
      remove_group(id);
    }
  }
}

void TaskTable::remove_group(RefId id) {
  const auto group = groups_.find(id);
  if (group == groups_.end() || std::exchange(group->second.removed, true)) {
    return;
  }
  const std::string why = "its placement group has been removed";
  if (Value& value = *values_.find(id); value.state == Value::State::pending) {
    value.seen = true;
    publish(id, value, {error_record(Raised::unschedulable, why)});
  }
  std::erase(pending_groups_, id);
  for (const auto& [actor_id, actor] : actors_) {
    if (actor.creation->definition->demand.group == id) {
      end_actor(actor_id, why, true);
    }
  }
  for (auto& [number, worker] : processes_) {
    if (worker.actor == 0 && !worker.tasks.empty() &&
        worker.tasks.front()->definition->demand.group == id) {
      dismiss(worker, true);
    }
  }
  shares_.remove_group(id);
  should_dispatch_ = true;
}

nlohmann::json TaskTable::describe_groups() const {
  Json list = Json::array();
  for (const auto& [id, group] : groups_) {
    Json& row = list.emplace_back(group.description);
    row["nodes"] = shares_.nodes_of_group(id);
    row["state"] = group.removed
                       ? "REMOVED"
                       : (std::ranges::count(pending_groups_, id) > 0 ? "PENDING" : "CREATED");
  }
  return list;
}

}  // namespace troupe
