#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <map>
#include "messages/wire.pb.h"

namespace troupe {

/// Some of one node's resources.
struct Capacity {
  static Capacity all_of(const pb::NodeInfo& node);
  static Capacity of(const pb::Allocation& allocation, const pb::NodeInfo& node);

  Capacity& operator+=(const Capacity& other);
  Capacity& operator-=(const Capacity& other);
  /// The resources that are in both this and `other`.
  [[nodiscard]] Capacity overlap(const Capacity& other) const;
  [[nodiscard]] bool holds(const Capacity& other) const;
  /// How many thousandths of that device it has.
  [[nodiscard]] int share_of(int device) const;
  /// A bit for each device that it has any of.
  [[nodiscard]] std::uint64_t touched_devices() const;

  /// In thousandths, so that fractions add up exactly.
  std::int64_t cpus = 0;
  std::int64_t memory = 0;
  /// A bit for each of the node's devices that it has the whole of.
  std::uint64_t devices = 0;
  /// By the device's number: how many thousandths it has of others.
  std::map<int, int> shares = {};
};

/// The part of `room` that would meet `wanted`, if the node is of the right sort and any would.
std::optional<Capacity> carve(const pb::Resources& wanted, const pb::NodeInfo& node,
                              const Capacity& room);

pb::Allocation allocation_of(const Capacity& room, const pb::NodeInfo& node);

/// Such as "2 CPUs, 4 GiB of memory and 1 GPU of the kind a100".
std::string describe(const pb::Resources& resources);

/// Why these nodes could not meet the demand even if they were empty, naming the resource and the
/// largest offer.
std::string explain_shortfall(const pb::Demand& demand, std::span<const pb::NodeInfo* const> nodes);

}  // namespace troupe
