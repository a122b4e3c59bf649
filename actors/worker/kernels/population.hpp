#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "actors/runtime/shared_parameters.hpp"
#include "actors/worker/kernels/noise.hpp"
#include "troupe/objective.hpp"

namespace troupe {

/// A run of consecutive candidates from one generation. When they are antithetic, candidate 2k is
/// the center plus direction k, and 2k+1 the center minus it.
class Population final : public Candidates {
public:
  struct Generation {
    const Parameters& parameters;
    std::uint64_t seed;
    std::uint64_t number;
  };

  Population(const Generation& generation, std::size_t first, std::size_t count)
      : generation_(generation), first_(first), count_(count) {}

  [[nodiscard]] std::size_t size() const override { return count_; }
  [[nodiscard]] std::uint32_t seed(std::size_t index) const override;
  void fill(std::size_t index, std::size_t offset, std::span<float> out) const override;

private:
  /// `term` starts at the first coordinate of `offset`'s block.
  void fill_spread(noise::Term term, std::size_t offset, std::span<float> out) const;

  Generation generation_;
  std::size_t first_;
  std::size_t count_;
};

/// Candidates that are compared with each other face the same seed and items: the two of a pair, or
/// else the whole generation. This numbers those groups.
inline std::size_t group_of(std::size_t candidate, bool antithetic) {
  return antithetic ? candidate / 2 : 0;
}

/// The standard normal vectors that a run's candidates were drawn along.
class Directions {
public:
  virtual ~Directions() = default;

  /// The sum, over a generation's directions, of each times its weight. It writes the coordinates
  /// from `offset` on, which starts a block of the noise.
  virtual void combine(std::uint64_t generation, std::span<const float> weights, std::size_t offset,
                       std::span<float> out) const = 0;
  virtual void read(std::uint64_t generation, std::size_t index, std::span<double> out) const = 0;
};

class NoiseDirections final : public Directions {
public:
  explicit NoiseDirections(std::uint64_t seed, std::size_t threads = 1)
      : seed_(seed), threads_(threads) {}

  void combine(std::uint64_t generation, std::span<const float> weights, std::size_t offset,
               std::span<float> out) const override;
  void read(std::uint64_t generation, std::size_t index, std::span<double> out) const override;

private:
  std::uint64_t seed_;
  std::size_t threads_;
};

}  // namespace troupe
