#pragma once

#include <cstdint>
#include <string>

#include "tests/simulation/referee.hpp"

namespace troupe::simulation {

struct StormReport {
  /// Empty if every promise held.
  std::string verdict;
  Recoveries recoveries;
  /// Everything that the actors logged, with the faults in between.
  std::string story;
  std::uint64_t steps = 0;
};

/// Runs a mixed workload on a standing cluster, through a spell of faults and on to its end. The
/// seed chooses the runs, the faults and the interleaving.
StormReport weather_storm(std::uint64_t seed);

}  // namespace troupe::simulation
