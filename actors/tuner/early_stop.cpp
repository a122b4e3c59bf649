#include "actors/tuner/early_stop.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "messages/tuning.pb.h"

namespace troupe {
namespace {

/// Its first point at that step or beyond, which is its size if it never got there.
std::ptrdiff_t point_at(const Curve& curve, double step) {
  return std::ranges::lower_bound(curve.steps, step) - curve.steps.begin();
}

/// Golovin et al. (2017): its best so far is worse than the median of the others' running means.
class Median final : public EarlyStop {
public:
  explicit Median(pb::MedianParams params) : params_(std::move(params)) {}

  [[nodiscard]] bool stops(const Curve& curve, std::size_t point,
                           std::span<const Curve> all) const override {
    const double step = curve.steps[point];
    std::vector<double> means;
    for (const Curve& other : all) {
      if (const auto reached = point_at(other, step);
          &other != &curve && reached < std::ssize(other.steps)) {
        means.push_back(
            std::accumulate(other.losses.begin(), other.losses.begin() + reached + 1, 0.0) /
            static_cast<double>(reached + 1));
      }
    }
    if (step < params_.after() || means.size() < params_.trials()) {
      return false;
    }
    const auto middle = means.begin() + std::ssize(means) / 2;
    std::ranges::nth_element(means, middle);
    return std::ranges::min(std::span(curve.losses).first(point + 1)) > *middle;
  }

private:
  pb::MedianParams params_;
};

/// Li et al. (2020), without pausing: at each rung, only the best share so far goes on.
class Halving final : public EarlyStop {
public:
  explicit Halving(pb::HalvingParams params) : params_(std::move(params)) {}

  [[nodiscard]] bool stops(const Curve& curve, std::size_t point,
                           std::span<const Curve> all) const override {
    double rung = params_.after();
    while (rung * params_.factor() <= curve.steps[point]) {
      rung *= params_.factor();
    }
    if (point_at(curve, rung) != static_cast<std::ptrdiff_t>(point)) {
      return false;
    }
    double arrived = 0;
    double better = 0;
    for (const Curve& other : all) {
      if (const auto reached = point_at(other, rung); reached < std::ssize(other.steps)) {
        arrived += 1;
        better += other.losses[reached] < curve.losses[point] ? 1 : 0;
      }
    }
    return better >= std::max(1.0, std::floor(arrived / params_.factor()));
  }

private:
  pb::HalvingParams params_;
};

}  // namespace

void register_early_stops(Registry& registry) {
  registry.add<EarlyStop, pb::MedianParams, Median>("median");
  registry.add<EarlyStop, pb::HalvingParams, Halving>("asha");
}

}  // namespace troupe
