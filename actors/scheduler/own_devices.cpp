#include "actors/scheduler/own_devices.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

namespace troupe {
namespace {

/// To the placement, what other runs have is one more allocation, of a holder that no actor is.
constexpr Token other_runs{std::numeric_limits<std::uint64_t>::max(), 0};

bool wants_own_devices(const pb::AllocationRequest& request) {
  return request.requester().local() &&
         std::ranges::any_of(request.demands(), [](const pb::Demand& demand) {
           return demand.resources().gpus().count() + demand.resources().tpus().count() > 0;
         });
}

}  // namespace

void OwnDevices::add_node(const std::string& id, const pb::NodeInfo& info) {
  if (!info.local() || info.devices().empty()) {
    return;
  }
  std::vector<std::string> devices;
  for (const pb::Device& device : info.devices()) {
    devices.push_back(device.hardware_id());
  }
  remove_node(node_);
  node_ = id;
  claims_ = DeviceClaims(std::move(devices));
}

void OwnDevices::remove_node(const std::string& id) {
  // The claims stay until it joins again, since its processes may still be running.
  if (id == node_) {
    placement_.release(other_runs);
    elsewhere_.clear();
    node_.clear();
  }
}

void OwnDevices::note(const pb::AllocationRequest& request) {
  wanted_ = wanted_ || wants_own_devices(request);
}

Placement::Decisions OwnDevices::place(Instant now) {
  if (node_.empty()) {
    return placement_.place(now);
  }
  placement_.release(other_runs);
  elsewhere_.clear();
  // All that are free are claimed for the moment, since any of them may be granted.
  pb::HeldAllocation held;
  pb::Allocation& taken = *held.add_allocations();
  const pb::NodeInfo before = placement_.describe_node(node_);
  for (int device = 0; device < before.devices_size(); ++device) {
    const bool granted = before.devices_allocated(device);
    if ((wanted_ || granted) && !claims_.take(device) && !granted) {
      *taken.add_devices() = before.devices(device);
      elsewhere_.push_back(before.devices(device).id());
    }
  }
  if (!elsewhere_.empty()) {
    placement_.adopt(other_runs, node_, held);
  }

  Placement::Decisions decisions = placement_.place(now);
  std::set<std::size_t> in_use;
  const pb::NodeInfo after = placement_.describe_node(node_);
  for (int device = 0; device < after.devices_size(); ++device) {
    if (after.devices_allocated(device)) {
      in_use.insert(device);
    }
  }
  claims_.keep_only(in_use);
  if (!placement_.has_queue("")) {
    wanted_ = false;
    elsewhere_.clear();
  }
  return decisions;
}

pb::PendingReason OwnDevices::explain(const pb::AllocationRequest& request) const {
  pb::PendingReason pending = placement_.explain(request);
  if (is_waiting() && wants_own_devices(request) && !pending.impossible()) {
    pending.set_reason(fmt::format("{}; other runs on this machine have device{} {}",
                                   pending.reason(), elsewhere_.size() == 1 ? "" : "s",
                                   fmt::join(elsewhere_, ", ")));
  }
  return pending;
}

}  // namespace troupe
