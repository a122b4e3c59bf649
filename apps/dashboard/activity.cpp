#include "apps/dashboard/activity.hpp"

#include <nlohmann/json.hpp>

#include <map>

#include "actors/experiment/run_record.hpp"
#include "apps/reports/run_report.hpp"
#include "messages/activity.pb.h"

namespace troupe {
namespace {

/// It is empty until the run has stored one.
Result<pb::Activity> read_activity(const RunFile& file) {
  constexpr int most_tries = 5;
  // The file may be replaced between two of its pieces.
  for (int tries = 0; tries < most_tries; ++tries) {
    const std::uint64_t size = file.size();
    std::string bytes;
    bool same = true;
    while (same && bytes.size() < size) {
      const pb::Chunk chunk = TRY(file.read(bytes.size()));
      same = chunk.total_size() == size && !chunk.data().empty();
      bytes += chunk.data();
    }
    if (pb::Activity activity; same && activity.ParseFromString(bytes)) {
      return activity;
    }
  }
  return fail("the file {} of {} is damaged", file.path, file.run);
}

Json actor_as_json(const pb::ActorList::Entry& actor, bool run_is_active) {
  const auto id_of = [](std::uint64_t id) {
    return id == 0 ? Json() : Json(fmt::format("{:016x}", id));
  };
  // A run that was killed could not say that its actors had ended.
  const bool outlived = !run_is_active && actor.state() != "failed";
  return {{"id", id_of(actor.id())},
          {"parent", id_of(actor.parent())},
          {"name", text_or_null(actor.name())},
          {"type", actor.type()},
          {"language", actor.python() ? "Python" : "C++"},
          {"node", text_or_null(actor.node())},
          {"pid", actor.pid() == 0 ? Json() : Json(actor.pid())},
          {"state", outlived ? "ended" : actor.state()},
          {"restarts", actor.restarts()},
          {"queued", outlived ? 0 : actor.queued()},
          {"end", text_or_null(actor.end())}};
}

Json function_as_json(const pb::FunctionActivity& function, bool run_is_active) {
  Json errors = Json::array();
  for (const pb::FunctionActivity::Error& error : function.errors()) {
    errors.push_back({{"text", error.text()}, {"count", error.count()}});
  }
  const std::uint64_t unfinished = function.waiting() + function.queued() + function.running();
  return {{"name", function.name()},
          {"waiting", run_is_active ? function.waiting() : 0},
          {"queued", run_is_active ? function.queued() : 0},
          {"running", run_is_active ? function.running() : 0},
          {"succeeded", function.succeeded()},
          {"failed", function.failed()},
          {"cancelled", function.cancelled() + (run_is_active ? 0 : unfinished)},
          {"tries", function.tries()},
          {"seconds", function.seconds()},
          {"errors", std::move(errors)}};
}

/// A worker's finished spans and those that are going on are stored as two lanes.
Json lanes_as_json(const pb::Activity& activity) {
  Json lanes = Json::array();
  std::map<std::pair<std::string, std::uint32_t>, std::size_t> places;
  for (const pb::Lane& lane : activity.lanes()) {
    const auto [place, first] = places.try_emplace({lane.node(), lane.pid()}, lanes.size());
    if (first) {
      lanes.push_back({{"node", lane.node()}, {"pid", lane.pid()}, {"spans", Json::array()}});
    }
    Json& spans = lanes[place->second]["spans"];
    const int count = std::min({lane.functions_size(), lane.starts_size(), lane.ends_size(),
                                lane.tries_size(), lane.failures_size()});
    for (int i = 0; i < count; ++i) {
      spans.push_back({lane.functions(i), lane.starts(i),
                       lane.ends(i) == 0 ? Json() : Json(lane.ends(i)), lane.tries(i),
                       lane.failures(i)});
    }
  }
  return lanes;
}

}  // namespace

Result<Json> activity_of(const ArtifactCalls& artifacts, const pb::Run& run) {
  const pb::Activity activity = TRY(read_activity({artifacts, run.id(), activity_file}));
  Json actors = Json::array();
  for (const pb::ActorList::Entry& actor : activity.actors()) {
    actors.push_back(actor_as_json(actor, is_active(run)));
  }
  Json functions = Json::array();
  for (const pb::FunctionActivity& function : activity.functions()) {
    functions.push_back(function_as_json(function, is_active(run)));
  }
  Json object_use = Json::array();
  for (const pb::ObjectUse& use : activity.object_use()) {
    object_use.push_back(
        {{"seconds", use.seconds()}, {"objects", use.objects()}, {"bytes", use.bytes()}});
  }
  Json json{{"actors_left_out", activity.actors_left_out()},
            {"began", activity.began() == 0 ? Json() : Json(activity.began())}};
  json["functions"] = std::move(functions);
  json["object_use"] = std::move(object_use);
  json["lanes"] = lanes_as_json(activity);
  json["actors"] = std::move(actors);
  return json;
}

}  // namespace troupe
