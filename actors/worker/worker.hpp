#pragma once

#include "troupe/registry.hpp"

namespace troupe {

/// The actor type that evaluates batches for a trainer. Its params are `pb::WorkerParams`.
inline constexpr const char* worker_type = "troupe.worker";

void register_worker(Registry& registry);

}  // namespace troupe
