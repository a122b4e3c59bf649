#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "messages/wire.pb.h"
#include "troupe/time.hpp"

namespace troupe {

class JobRun;

/// What all job runs share: who the nodes are, and what is to be sent.
struct Desk {
  struct Node {
    std::string name;
    /// Of its link, or 0 while it has none.
    std::uint64_t session = 0;
    Instant heard;
    /// In seconds. 0: it never runs out.
    double lease = 0;
  };

  std::uint64_t new_token(JobRun& run) {
    owners.emplace(++last_token, &run);
    return last_token;
  }

  void release(std::uint64_t token) {
    owners.erase(token);
    pb::AllocationRelease returned;
    returned.set_token(token);
    to_scheduler.emplace_back(std::move(returned));
  }

  /// In seconds since 1970.
  [[nodiscard]] double wall_time() const {
    return wall_offset + to_seconds(now.time_since_epoch());
  }

  /// Of the event at hand.
  Instant now;
  double wall_offset = 0;

  /// By incarnation.
  std::map<std::string, Node> nodes;
  std::unordered_map<std::uint64_t, JobRun*> owners;
  std::uint64_t last_token = 0;

  // For the actor to take.
  std::vector<std::variant<pb::AllocationRequest, pb::AllocationRelease>> to_scheduler;
  std::map<std::string, pb::Orders> orders;
  std::vector<pb::Notice> notices;
  std::vector<pb::WriteFiles> to_artifacts;
  /// By run.
  std::vector<std::pair<std::string, pb::TunerQuestion>> to_tuners;
  pb::SaveTrials unsaved;
  /// To run once `unsaved` is stored.
  std::vector<std::function<void()>> once_saved;
  /// Something waits for that, beyond being forgotten by its node.
  bool save_is_urgent = false;
  /// Runs whose progress has changed, by id.
  std::map<std::string_view, JobRun*> changed;
  std::vector<JobRun*> finished;
};

}  // namespace troupe
