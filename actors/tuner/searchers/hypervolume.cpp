#include "actors/tuner/searchers/hypervolume.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace troupe {
namespace {

/// Boxes multiply with the number of losses. Beyond this, the rest of the front is left out.
constexpr std::size_t most_boxes = 4000;

}  // namespace

double log_expected_improvement(const GaussianProcess::Prediction& prediction, double best) {
  const double z = (best - prediction.mean) / prediction.deviation;
  const double log_density = -z * z / 2 - std::log(2 * std::numbers::pi) / 2;
  return std::log(prediction.deviation) +
         (z > -6 ? std::log(std::exp(log_density) + z * std::erfc(-z / std::numbers::sqrt2) / 2)
                 : log_density - std::log(z * z + 3));
}

OpenRegion::OpenRegion(std::span<const Losses> front, const Losses& reference) {
  Box all;
  for (std::size_t loss = 0; loss < reference.size(); ++loss) {
    std::vector<double>& cuts = cuts_.emplace_back(std::vector{-HUGE_VAL, reference[loss]});
    for (const Losses& point : front) {
      cuts.push_back(std::min(point[loss], reference[loss]));
    }
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    all.emplace_back(0, cuts.size() - 1);
  }
  boxes_.push_back(std::move(all));
  for (auto point = front.begin(); point != front.end() && boxes_.size() < most_boxes; ++point) {
    remove_above(*point);
  }
}

void OpenRegion::remove_above(const Losses& point) {
  std::vector<std::size_t> corner;
  corner.reserve(point.size());
  for (std::size_t loss = 0; loss < point.size(); ++loss) {
    corner.push_back(std::ranges::lower_bound(cuts_[loss], point[loss]) - cuts_[loss].begin());
  }
  for (Box& box : std::exchange(boxes_, {})) {
    if (!std::ranges::equal(corner, box, std::less(), {}, &Box::value_type::second)) {
      boxes_.push_back(std::move(box));
      continue;
    }
    // Slices off what lies below the corner in each loss. What is left in the end is dominated.
    for (std::size_t loss = 0; loss < corner.size(); ++loss) {
      if (box[loss].first < corner[loss]) {
        boxes_.emplace_back(box)[loss].second = corner[loss];
        box[loss].first = corner[loss];
      }
    }
  }
}

/// The expected gain is the integral over the region of the chance that the point dominates each
/// place. For a box that is a product, whose factors are differences of expected improvements.
double OpenRegion::log_expected_gain(std::span<const GaussianProcess::Prediction> losses) const {
  std::vector<std::vector<double>> improvements(cuts_.size());
  for (std::size_t loss = 0; loss < cuts_.size(); ++loss) {
    improvements[loss].resize(cuts_[loss].size());
    for (std::size_t cut = 1; cut < cuts_[loss].size(); ++cut) {
      improvements[loss][cut] = std::exp(log_expected_improvement(losses[loss], cuts_[loss][cut]));
    }
  }
  double gain = 1e-300;
  for (const Box& box : boxes_) {
    double product = 1;
    for (std::size_t loss = 0; loss < box.size(); ++loss) {
      product *=
          std::max(0.0, improvements[loss][box[loss].second] - improvements[loss][box[loss].first]);
    }
    gain += product;
  }
  return std::log(gain);
}

}  // namespace troupe
