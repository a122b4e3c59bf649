#pragma once

#include <algorithm>
#include <cmath>

#include "actors/base/portable_math.hpp"
#include "actors/trainer/rewards.hpp"
#include "actors/trainer/strategies/strategies.hpp"
#include "actors/worker/kernels/strategy.hpp"

namespace troupe {

/// What separable NES and CMA-ES share. Both rank independent candidates, and take `train.sigma`
/// only as a first guess.
class SelfAdapting : public Strategy {
public:
  [[nodiscard]] Traits traits() const final { return {}; }

  [[nodiscard]] std::size_t default_population(std::size_t dimension) const final {
    return 4 + static_cast<std::size_t>(3 * portable::log(static_cast<double>(dimension)));
  }

  [[nodiscard]] Result<> check(std::size_t dimension, std::size_t population) const override {
    if (population < 4) {
      return bad_setting("population", "must be at least 4 for this strategy");
    }
    if (dimension > max_dimension_with_state) {
      return bad_setting("strategy", "is limited to {} parameters", max_dimension_with_state);
    }
    return {};
  }

protected:
  // Deviations stay where float32 can carry them and their products.
  static constexpr double least_deviation = 1e-18;
  static constexpr double most_deviation = 1e15;

  /// From the best rank down: log((count + shift) / 2) - log(rank) while that is positive, scaled
  /// to sum to 1.
  static std::vector<double> logarithmic_weights(std::size_t count, double shift) {
    const double top = portable::log((static_cast<double>(count) + shift) / 2);
    std::vector<double> weights(count);
    double sum = 0;
    for (std::size_t i = 0; i < count; ++i) {
      sum += weights[i] = std::max(0.0, top - portable::log(static_cast<double>(i + 1)));
    }
    std::ranges::for_each(weights, [sum](double& weight) { weight /= sum; });
    return weights;
  }

  /// The logarithm of the factor by which a search of this deviation widens. It does when so many
  /// candidates tie for first place that it learns next to nothing, but not without end: on a
  /// plateau, its steps would carry the parameters ever further away.
  static double widening(const Survivors& survivors, double deviation, double first_deviation) {
    constexpr double step = 0.2;
    constexpr double most_times_wider = 100;
    const std::vector<double>& values = survivors.values;
    const auto ties =
        static_cast<std::size_t>(std::ranges::count(values, std::ranges::max(values)));
    return 10 * ties > 7 * values.size() &&
                   deviation < most_times_wider * std::max(1.0, first_deviation)
               ? step
               : 0;
  }
};

}  // namespace troupe
