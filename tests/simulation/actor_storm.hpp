#pragma once

#include "tests/simulation/storm.hpp"

namespace troupe::simulation {

/// Users' actors write to each other and share objects, while their workers die and their links
/// lose and repeat messages. The seed chooses the faults and the interleaving.
StormReport weather_actor_storm(std::uint64_t seed);

}  // namespace troupe::simulation
