#pragma once

#include <functional>
#include <set>
#include <unordered_map>

#include "actors/job/outbox.hpp"
#include "troupe/time.hpp"

namespace troupe {

class JobRun;

struct KnownNode {
  std::string name;
  /// The number of its present link, or 0 while it has none.
  std::uint64_t session = 0;
  /// When it last renewed its lease.
  Instant heard;
  /// In seconds. A lease of 0 never runs out.
  double lease = 0;
  /// Its lease has run out while its link was up, and it has not renewed it since.
  bool lapsed = false;
  /// What the scheduler has been told of it.
  std::string told_health = {};
};

/// By incarnation, which names one process of a node.
using NodeTable = std::map<std::string, KnownNode>;

/// What the runs of one job table share. Nothing outside the table sees it.
struct TableState {
  /// Gives back the allocation with this token, or withdraws the request for it.
  void release(std::uint64_t token) {
    owners.erase(token);
    pb::AllocationRelease returned;
    returned.set_token(token);
    outbox.to_scheduler.emplace_back(std::move(returned));
  }

  /// Sends the request under a new token, and returns that.
  std::uint64_t request(JobRun& owner, pb::AllocationRequest request) {
    owners.emplace(++last_token, &owner);
    request.set_token(last_token);
    outbox.to_scheduler.emplace_back(std::move(request));
    return last_token;
  }

  [[nodiscard]] bool is_linked(const std::string& node) const {
    const auto known = nodes.find(node);
    return known != nodes.end() && known->second.session != 0;
  }

  /// The time of the event at hand, by the steady clock and in seconds since 1970.
  Instant now;
  double wall_time = 0;

  NodeTable nodes;
  /// The run that each token belongs to. A token names an allocation and the attempt that uses it.
  std::unordered_map<std::uint64_t, JobRun*> owners;
  std::uint64_t last_token = 0;

  Outbox outbox;
  pb::SaveTrials unsaved;
  /// What to do once `unsaved` has been stored.
  std::vector<std::function<void()>> once_saved;
  /// Whether any of those steps holds up a run.
  bool save_is_urgent = false;
  /// The ids of runs whose progress has changed, and of those whose end is stored.
  std::set<std::string> changed;
  std::vector<std::string> ended;
};

}  // namespace troupe
