#pragma once

#include <optional>
#include <span>
#include <vector>

#include "actors/scheduler/capacity.hpp"

namespace troupe {

struct Offer {
  const pb::NodeInfo* node;
  Capacity room;
};

/// What one of a request's demands takes from one of the offers.
struct Share {
  std::size_t offer;
  std::uint32_t demand;
  Capacity room;
};

/// Meets every demand or none. Earlier offers are preferred. With `generous`, a demand takes as
/// many nodes as it can up to its maximum, and not just its minimum.
std::optional<std::vector<Share>> fit(const pb::AllocationRequest& request,
                                      std::vector<Offer> offers, bool generous);

}  // namespace troupe
