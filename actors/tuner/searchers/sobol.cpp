#include <boost/random/sobol.hpp>

#include "actors/tuner/searchers/rng.hpp"
#include "actors/tuner/searchers/searchers.hpp"

namespace troupe {

std::optional<Position> sobol_point(const Search& search) {
  constexpr int tries = 256;
  const std::size_t trial = search.history().size();
  Position position(search.axes().size());
  // Boost leaves out the sequence's first point, which is all zeros.
  boost::random::sobol sequence(position.size());
  sequence.seed(trial == 0 ? 0 : trial - 1);
  for (int attempt = 0; attempt < tries; ++attempt) {
    Rng shifts(search.seed(), Rng::Use::shift, 0);
    for (double& coordinate : position) {
      const std::uint64_t bits = trial == 0 && attempt == 0 ? 0 : sequence();
      coordinate = static_cast<double>((bits ^ shifts.bits()) >> 11) * 0x1p-53;
    }
    if (search.admit(position)) {
      return position;
    }
  }
  return std::nullopt;
}

}  // namespace troupe
