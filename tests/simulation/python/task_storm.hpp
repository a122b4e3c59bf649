#pragma once

#include "tests/simulation/storm.hpp"

namespace troupe::simulation {

/// A Python script uses tasks, actors and values, while workers, shares and nodes die and workers
/// fail to start. The task table is the real one. The seed chooses the script, faults and delays.
StormReport weather_task_storm(std::uint64_t seed);

}  // namespace troupe::simulation
