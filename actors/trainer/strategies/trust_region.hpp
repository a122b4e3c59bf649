#pragma once

#include <functional>
#include <span>
#include <vector>

#include "actors/trainer/strategies/linear_algebra.hpp"
#include "messages/strategies.pb.h"

namespace troupe {

/// Steps to the top of a quadratic model of the reward, within a radius that follows how the last
/// step turned out. The Hessian is never formed: it is a weighted sum of perturbations' squares.
class TrustRegion {
public:
  /// What one generation says about the center that it was drawn around.
  struct Estimate {
    double reward;
    std::vector<double> gradient;
    pb::Curvature curvature;
  };

  /// The first `count` perturbations of a generation, one to a row.
  using Perturbations = std::function<Matrix(std::uint64_t generation, std::size_t count)>;

  /// How many generations' curvature a run of rejected steps may pool.
  static constexpr int max_pooled = 8;

  TrustRegion(pb::TrustRegionParams params, pb::TrustRegionState state);

  void step(Estimate estimate, const Perturbations& perturbations, std::span<float> center);
  [[nodiscard]] const pb::TrustRegionState& state() const { return state_; }

private:
  /// Resizes the region, and says whether the step that led to `reward` stands.
  bool judge(double reward);
  void accept(Estimate estimate, std::span<const float> center);

  pb::TrustRegionParams params_;
  pb::TrustRegionState state_;
};

}  // namespace troupe
