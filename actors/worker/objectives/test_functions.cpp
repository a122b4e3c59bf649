#include <algorithm>
#include <array>

#include "actors/worker/kernels/kernels.hpp"
#include "actors/worker/objectives/objectives.hpp"
#include "messages/parts.pb.h"
#include "troupe/objective.hpp"

namespace troupe {
namespace {

// A block of the center, of a candidate and of its noise fit in a first-level cache together. The
// size also fixes the order of additions, and so the rewards' last bits.
constexpr std::size_t block_size = 2048;

using BlockSum = double (*)(std::span<const float>);

/// Minus a sum over the coordinates, where each term also reads the next `overlap` of them.
template <BlockSum sum, std::size_t overlap>
class TestFunction final : public Objective {
public:
  explicit TestFunction(const pb::TestFunctionParams& params) : dimension_(params.dimension()) {}

  [[nodiscard]] std::size_t dimension() const override { return dimension_; }

  // Zero is at or near the optimum of all three.
  void initialize(std::uint64_t seed, std::span<float> parameters) const override {
    noise::add_initial(seed, 0, 1.0F, parameters);
  }

  /// Block by block, so that the center stays in cache and no whole candidate is ever built.
  void evaluate(const Candidates& candidates, Rewards& rewards) override {
    const std::size_t first = rewards.size();
    rewards.resize(first + candidates.size(), 0.0);
    for (std::size_t start = 0; start < dimension_; start += block_size) {
      const auto block = std::span(block_).first(std::min(block_.size(), dimension_ - start));
      for (std::size_t i = 0; i < candidates.size(); ++i) {
        candidates.fill(i, start, block);
        *rewards[first + i] -= sum(block);
      }
    }
  }

private:
  alignas(64) std::array<float, block_size + overlap> block_ = {};
  std::size_t dimension_;
};

}  // namespace

void register_test_functions(Registry& registry) {
  using Params = pb::TestFunctionParams;
  registry.add<Objective, Params, TestFunction<kernels::sphere, 0>>("sphere");
  registry.add<Objective, Params, TestFunction<kernels::rastrigin, 0>>("rastrigin");
  registry.add<Objective, Params>(
      "rosenbrock", [](const Params& params) -> Result<std::unique_ptr<Objective>> {
        if (params.dimension() < 2) {
          return bad_setting("dimension", "must be at least 2 for rosenbrock");
        }
        return std::make_unique<TestFunction<kernels::rosenbrock, 1>>(params);
      });
}

}  // namespace troupe
