#pragma once

// A generation's rewards hold NaN for each evaluation that failed. Antithetic ones run +1, -1, +2,
// -2 and so on, and a failure drops its whole pair.

#include <span>
#include <vector>

#include "messages/state.pb.h"

namespace troupe {

/// The directions whose evaluations all succeeded.
struct Survivors {
  Survivors(std::span<const double> rewards, bool antithetic);

  void shape(pb::Train::Shaping shaping);
  /// The places in `directions` of the `count` that have the greatest reward. 0 keeps all.
  [[nodiscard]] std::vector<std::size_t> top(std::size_t count) const;

  std::vector<std::size_t> directions;
  /// Their rewards: two for each if they are antithetic.
  std::vector<double> values;
};

/// With fewer than 40%, the rest would say more about what fails than about what is good.
bool enough_survive(std::span<const double> rewards, bool antithetic);

/// A score is given only if at least half of the evaluations behind it succeeded.
inline bool earns_score(std::size_t succeeded, std::size_t all) {
  return succeeded > 0 && 2 * succeeded >= all;
}

/// Of values that may be as large as a double can be.
double mean_of(std::span<const double> values);

/// The nearest float that is finite.
float saturated(double value);

/// Gives the greatest value the first of `weights`, and so on. Equal values share theirs equally.
std::vector<double> weights_by_rank(std::span<const double> values,
                                    std::span<const double> weights);

pb::GenerationMetrics summarize(std::uint64_t generation, std::span<const double> rewards);

}  // namespace troupe
