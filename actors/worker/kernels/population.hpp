#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "troupe/objective.hpp"

namespace troupe {

/// A run of consecutive evaluations from one generation. Evaluation 2k is the center plus pair k's
/// perturbation, and 2k+1 the center minus it.
class Population final : public Candidates {
public:
  struct Generation {
    std::span<const float> center;
    std::uint64_t seed;
    std::uint64_t number;
    float sigma;
  };

  Population(const Generation& generation, std::size_t first, std::size_t count)
      : generation_(generation), first_(first), count_(count) {}

  [[nodiscard]] std::size_t size() const override { return count_; }
  [[nodiscard]] std::uint32_t seed(std::size_t index) const override;
  void fill(std::size_t index, std::size_t offset, std::span<float> out) const override;

private:
  Generation generation_;
  std::size_t first_;
  std::size_t count_;
};

/// The sum, over a generation's pairs, of each one's standard normal vector times its weight.
void combine_noise(std::uint64_t seed, std::uint64_t generation, std::span<const float> weights,
                   std::span<float> out);

}  // namespace troupe
