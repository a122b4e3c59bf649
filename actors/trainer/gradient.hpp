#pragma once

#include <optional>
#include <span>
#include <vector>

#include "messages/state.pb.h"

namespace troupe {

/// The antithetic Monte Carlo gradient, as a weight for each pair's standard normal vector.
///
/// `rewards` runs +1, -1, +2, -2 and so on, with NaN for a failed evaluation, which drops its whole
/// pair. Returns nothing if fewer than 40% survive: the rest would say more about what fails than
/// about what is good.
std::optional<std::vector<float>> pair_weights(std::span<const double> rewards,
                                               pb::Train::Shaping shaping, double sigma);

pb::GenerationMetrics summarize(std::uint64_t generation, std::span<const double> rewards);

}  // namespace troupe
