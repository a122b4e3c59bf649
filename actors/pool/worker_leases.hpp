#pragma once

#include <string>

#include "messages/wire.pb.h"

namespace troupe {

/// What one worker asks the scheduler for. On the coordinator's own machine CPUs are not counted.
pb::LeaseRequest lease_for_worker(const pb::Pool& settings, const pb::Claimant& claimant);

std::string explain_waiting(const pb::Obstacle& obstacle, const pb::Pool& settings);

}  // namespace troupe
