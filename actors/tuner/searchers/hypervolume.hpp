#pragma once

#include <span>
#include <vector>

#include "actors/tuner/searchers/fronts.hpp"
#include "actors/tuner/searchers/gaussian_process.hpp"

namespace troupe {

/// The region that a front does not yet dominate, up to a reference point. The *hypervolume* that a
/// new point adds to the front is the part of this region that it dominates.
class OpenRegion {
public:
  OpenRegion(std::span<const Losses> front, const Losses& reference);

  /// The logarithm of the hypervolume that a point is expected to add, if its losses are
  /// independent and normal.
  [[nodiscard]] double log_expected_gain(std::span<const GaussianProcess::Prediction> losses) const;

private:
  /// For each loss: the places of its two ends in `cuts_`.
  using Box = std::vector<std::pair<std::size_t, std::size_t>>;

  void remove_above(const Losses& point);

  /// For each loss, in order: minus infinity, the front's values, and the reference.
  std::vector<std::vector<double>> cuts_;
  /// They make up the region, and do not overlap.
  std::vector<Box> boxes_;
};

/// The logarithm of how far a loss is expected to fall below `best`. It still has a slope where the
/// improvement itself is too small to represent.
double log_expected_improvement(const GaussianProcess::Prediction& prediction, double best);

}  // namespace troupe
