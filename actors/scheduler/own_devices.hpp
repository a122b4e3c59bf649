#pragma once

#include <string>
#include <vector>

#include "actors/process/device_claims.hpp"
#include "actors/scheduler/placement.hpp"

namespace troupe {

/// The devices of the coordinator's own machine, which other coordinators there hand out too. This
/// claims those that the placement grants, and keeps it from granting those that others have.
class OwnDevices {
public:
  explicit OwnDevices(Placement& placement) : placement_(placement) {}

  /// Any but the coordinator's own machine is passed over.
  void add_node(const std::string& id, const pb::NodeInfo& info);
  void remove_node(const std::string& id);
  void note(const pb::AllocationRequest& request);

  /// Use this in place of the placement's own.
  Placement::Decisions place(Instant now);
  /// Nobody tells when another run gives a device back, so `place` must then be called again soon.
  [[nodiscard]] bool is_waiting() const { return !elsewhere_.empty(); }
  [[nodiscard]] pb::PendingReason explain(const pb::AllocationRequest& request) const;

private:
  Placement& placement_;
  /// Empty unless that machine has joined, with devices.
  std::string node_;
  DeviceClaims claims_;
  /// A request for devices has come since the queue was last empty.
  bool wanted_ = false;
  /// The ids of the devices that others had at the last decision.
  std::vector<std::string> elsewhere_;
};

}  // namespace troupe
