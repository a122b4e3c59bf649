#include "actors/coordinator/active_run.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/base/text.hpp"
#include "actors/store/resumption.hpp"

namespace troupe {

pb::Run ActiveRun::shown() const {
  pb::Run copy = record;
  if (!copy.waiting().empty() && !machine_delay.empty()) {
    copy.set_waiting(copy.waiting() + "; " + machine_delay);
  }
  return copy;
}

pb::Run ActiveRun::brief() {
  if (!brief_spec) {
    brief_spec = brief_of(record).spec();
  }
  record.mutable_spec()->Swap(&*brief_spec);
  pb::Run copy = shown();
  record.mutable_spec()->Swap(&*brief_spec);
  return copy;
}

ActiveRun* find_by_id(ActiveRuns& runs, const std::string& id) {
  const auto found = runs.find(series_of(id));
  return found != runs.end() && found->second.record.id() == id ? &found->second : nullptr;
}

bool is_wanted(const ActiveRuns& runs, const pb::NodeInfo& node) {
  return node.node_group().empty() || std::ranges::any_of(runs, [&](const auto& entry) {
           return entry.second.record.spec().node_group() == node.node_group();
         });
}

Result<std::string> find_by_name(const ActiveRuns& runs, const pb::StopRun& request) {
  const std::string series = series_of(request.run());
  for (const std::string& owner : {request.user() + "/", std::string()}) {
    const auto found = runs.find(owner + series);
    if (found != runs.end() &&
        (series == request.run() || found->second.record.id() == owner + request.run())) {
      return found->first;
    }
  }
  std::vector<std::string> running;
  for (auto run = runs.begin(); run != runs.end() && running.size() < 20; ++run) {
    running.push_back(run->first);
  }
  return bad_input(
      "{} is not running; {}", quote(request.run()),
      running.empty() ? "nothing is" : fmt::format("these are: {}", fmt::join(running, ", ")));
}

Result<> check_removable(const ActiveRuns& runs, const std::string& id) {
  for (const auto& [series, run] : runs) {
    if (series == series_of(id) && (run.record.id().empty() || run.record.id() == id)) {
      return bad_input("{} has not ended; cancel it first", id);
    }
    if (std::ranges::count(run.record.spec().after(), id) > 0) {
      return bad_input("{} comes after {}, and has not ended", run.record.id(), id);
    }
  }
  return {};
}

Result<> check_followable(const pb::Run& run, const pb::Submit& request, const Registry& registry) {
  if (request.only_watch()) {
    return {};
  }
  const std::vector<std::string> changes = list_changes(run, request.spec(), registry);
  if (request.on_change() == pb::Submit::FRESH || asks_for_more(run.spec(), request.spec()) ||
      !changes.empty()) {
    return bad_input(
        "{} is running, and cannot be changed or restarted meanwhile; stop it with "
        "`troupe cancel {}`, or choose another name{}",
        run.id(), shell_word(run.spec().experiment().name()),
        changes.empty() ? "" : ". Since it was submitted:\n" + changes_as_text(changes));
  }
  return {};
}

}  // namespace troupe
