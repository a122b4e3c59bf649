#pragma once

#include <cstdint>

#include "messages/experiment.pb.h"
#include "troupe/registry.hpp"

namespace troupe {

inline constexpr std::uint64_t max_trials = 1'000'000;

/// Checks a `tune` section, and counts its trials. An error's key is a path in the experiment.
Result<std::uint64_t> count_trials(const pb::Tune& tune);

/// Of a section that has been checked. The last dimension varies fastest.
pb::Point trial_point(const pb::Tune& tune, std::uint64_t index);

void register_searchers(Registry& registry);

}  // namespace troupe
