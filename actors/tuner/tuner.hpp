#pragma once

#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

/// It reads the trials that have already ended from `store`.
Tuner spawn_tuner(Services& services, const pb::Run& run, const TrialSource& store);

}  // namespace troupe
