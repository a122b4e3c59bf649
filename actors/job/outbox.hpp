#pragma once

#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "messages/wire.pb.h"

namespace troupe {

/// The messages that the job table wants sent. Whatever they depend on has been stored already.
struct Outbox {
  /// These go first, so that what is given back on a sick node is not granted again.
  std::vector<pb::NodeHealth> health;
  std::vector<std::variant<pb::AllocationRequest, pb::AllocationRelease>> to_scheduler;
  /// By the node's incarnation.
  std::map<std::string, pb::Orders> orders;
  std::vector<pb::Notice> notices;
  std::vector<pb::WriteFiles> to_artifacts;
  /// With the id of the run whose tuner is meant.
  std::vector<std::pair<std::string, pb::TunerQuestion>> to_tuners;
  /// The same, for the main process of a service.
  std::vector<std::pair<std::string, pb::ServiceOrder>> to_services;
  /// The trainers that are to start in the coordinator's own process.
  std::vector<pb::ProcessSetup> to_host;
  /// The final records of runs that have ended, and have left the table.
  std::vector<pb::Run> finished;
};

}  // namespace troupe
