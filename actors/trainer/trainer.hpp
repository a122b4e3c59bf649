#pragma once

#include "troupe/registry.hpp"

namespace troupe {

/// The Owner of a run with a `train` section. Its params are `pb::OwnerParams`. Its owner is a
/// RunHost, which gets progress and notices, and last of all the run with its status and result.
inline constexpr const char* trainer_type = "troupe.trainer";

void register_trainer(Registry& registry);

}  // namespace troupe
