#include "actors/tuner/early_stop.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "messages/tuning.pb.h"

namespace troupe {
namespace {

/// Its first point at that step or beyond, which is its size if it never got there.
std::ptrdiff_t point_at(const Curve& curve, double step) {
  return std::ranges::lower_bound(curve.steps, step) - curve.steps.begin();
}

/// The loss of `other` at that point of `curve`, if the two can be compared there. Between two of
/// its points it is the worse of them, so that a gap in one curve never counts against another.
std::optional<double> loss_beside(const Curve& curve, std::size_t point, const Curve& other) {
  if (other.diverged && &other != &curve) {
    return std::nullopt;
  }
  const double step = curve.steps[point];
  const auto next = point_at(other, step);
  if (other.group != curve.group || next == std::ssize(other.steps) || other.steps[0] > step) {
    return std::nullopt;
  }
  return other.steps[next] == step ? other.losses[next]
                                   : std::max(other.losses[next - 1], other.losses[next]);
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
      if (const auto loss = loss_beside(curve, point, other); loss && &other != &curve) {
        const auto before = point_at(other, step);
        means.push_back(
            std::accumulate(other.losses.begin(), other.losses.begin() + before, *loss) /
            static_cast<double>(before + 1));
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
      if (const std::optional<double> loss = loss_beside(curve, point, other)) {
        arrived += 1;
        better += *loss < curve.losses[point] ? 1 : 0;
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
