#pragma once

#include <cmath>
#include <numbers>
#include <random>

#include "actors/base/seeds.hpp"
#include "troupe/searcher.hpp"

namespace troupe {

/// Random numbers that depend on the seed, a purpose and a number alone. The standard library's
/// distributions differ between its makers, so they are not used.
class Rng {
public:
  enum class Use : std::uint8_t { model, chance, guess, shift, weights, importance, evolution };

  Rng(std::uint64_t seed, Use use, std::size_t number) {
    const auto bits = draw(seed, Stream::search, static_cast<std::uint32_t>(use),
                           static_cast<std::uint32_t>(number));
    engine_.seed((std::uint64_t{bits[0]} << 32) | bits[1]);
  }

  std::uint64_t bits() { return engine_(); }
  double uniform() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }
  std::size_t below(std::size_t count) { return engine_() % count; }

  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

  Position position(std::size_t axes) {
    Position position(axes);
    for (double& coordinate : position) {
      coordinate = uniform();
    }
    return position;
  }

private:
  std::mt19937_64 engine_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the constructor seeds it.
};

}  // namespace troupe
