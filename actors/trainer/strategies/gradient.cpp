// Estimates the gradient from perturbations of a fixed size, as ml-compiler-opt does, and follows
// it with an optimizer or a trust region.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "actors/trainer/rewards.hpp"
#include "actors/trainer/strategies/strategies.hpp"
#include "actors/trainer/strategies/trust_region.hpp"
#include "actors/worker/kernels/strategy.hpp"

namespace troupe {
namespace {

using Params = pb::GradientParams;

// Regressions and trust regions hold a generation's perturbations as a matrix.
constexpr std::size_t max_matrix_size = 16'000'000;
constexpr std::size_t max_regression_rank = 1000;

Result<> validate(const Params& params) {
  const bool penalised = params.estimator() == Params::RIDGE || params.estimator() == Params::LASSO;
  if (params.has_alpha() && !penalised) {
    return bad_setting("alpha", "only the estimators 'ridge' and 'lasso' take it");
  }
  if (params.top_directions() > 0 && params.estimator() != Params::MONTE_CARLO) {
    return bad_setting("top_directions", "only the estimator 'monte_carlo' takes it");
  }
  if (params.has_scale_epsilon() && !params.scale_by_initial()) {
    return bad_setting("scale_epsilon", "has no effect without `scale_by_initial: true`");
  }
  if (params.has_trust_region() && params.weight_decay() > 0) {
    return bad_setting("weight_decay", "needs a learning rate, and a trust region has none");
  }
  if (params.trust_region().init_radius() < params.trust_region().minimum_radius()) {
    return bad_setting("trust_region.init_radius", "is less than minimum_radius, which is {}",
                       params.trust_region().minimum_radius());
  }
  return {};
}

class GradientStrategy final : public Strategy {
public:
  explicit GradientStrategy(Params params) : params_(std::move(params)) {}

  [[nodiscard]] Traits traits() const override {
    return {.antithetic = antithetic(),
            .uses_optimizer = !params_.has_trust_region(),
            .uses_shaping = true,
            .light = !regresses() && !params_.has_trust_region()};
  }

  [[nodiscard]] std::size_t default_population(std::size_t /*dimension*/) const override {
    return 64;
  }

  [[nodiscard]] Result<> check(std::size_t dimension, std::size_t population) const override {
    const std::size_t directions = population / width();
    TRY(antithetic() ? check_pairs(population) : Result<>());
    if (regresses() && directions < 2) {
      return bad_setting("population", "must be at least 4 for a regression over pairs");
    }
    if (!traits().light && directions * dimension > max_matrix_size) {
      return bad_setting("strategy",
                         "would hold {} directions of {} parameters, and its limit is {} values; "
                         "lower the population, or use the plain Monte Carlo estimator",
                         directions, dimension, max_matrix_size);
    }
    if (regresses() && std::min(directions, dimension) > max_regression_rank) {
      return bad_setting("population", "gives {} directions; a regression of this size takes {}",
                         directions, max_regression_rank);
    }
    if (params_.scale_by_initial() && dimension > max_dimension_with_state) {
      return bad_setting("strategy.params.scale_by_initial", "is limited to {} parameters",
                         max_dimension_with_state);
    }
    return {};
  }

  void start(const pb::Train& train, std::span<const float> center,
             std::string_view saved) override {
    sigma_ = train.sigma();
    shaping_ = train.shaping();
    dimension_ = center.size();
    gradient_.resize(traits().light ? 0 : dimension_);
    pb::GradientState state;
    state.ParseFromArray(saved.data(), static_cast<int>(saved.size()));
    if (params_.scale_by_initial()) {
      initial_.assign(state.initial().begin(), state.initial().end());
      if (initial_.empty()) {
        initial_.assign(center.begin(), center.end());
      }
      auto scale = std::make_shared<std::vector<float>>(initial_);
      for (float& value : *scale) {
        value = std::abs(value) + static_cast<float>(params_.scale_epsilon());
      }
      scale_ = std::move(scale);
    }
    if (params_.has_trust_region()) {
      trust_region_.emplace(params_.trust_region(), state.trust_region());
    }
  }

  void ask(Parameters& parameters) const override {
    parameters.sigma = static_cast<float>(sigma_);
    parameters.spread = scale_;
    parameters.antithetic = antithetic();
  }

  void tell(const Generation& generation, std::span<float> center) override {
    Survivors survivors(generation.rewards, antithetic());
    const double reward = mean_of(survivors.values);
    survivors.shape(shaping_);
    const GradientSource average = regresses() ? nullptr : monte_carlo(generation, survivors);
    if (regresses()) {
      regress(generation, survivors);
    } else if (trust_region_) {
      average(0, gradient_);
    }
    if (trust_region_) {
      trust_region_->step(
          {reward, {gradient_.begin(), gradient_.end()}, curvature(generation, survivors)},
          [&](std::uint64_t number, std::size_t count) {
            std::vector<std::size_t> all(count);
            std::iota(all.begin(), all.end(), 0);
            return perturbations(generation.directions, number, all);
          },
          center);
      return;
    }
    if (params_.weight_decay() > 0) {
      const auto kept =
          static_cast<float>(std::max(0.0, 1 - generation.step_size.lr * params_.weight_decay()));
      std::ranges::for_each(center, [kept](float& value) { value *= kept; });
    }
    if (regresses()) {
      generation.optimizer.step(center, gradient_, generation.step_size);
    } else {
      generation.optimizer.step_in_pieces(center, average, generation.step_size);
    }
  }

  [[nodiscard]] std::string save() const override {
    pb::GradientState state;
    state.mutable_initial()->Assign(initial_.begin(), initial_.end());
    if (trust_region_) {
      *state.mutable_trust_region() = trust_region_->state();
    }
    return state.SerializeAsString();
  }

private:
  [[nodiscard]] bool antithetic() const { return params_.differences() == Params::ANTITHETIC; }
  [[nodiscard]] bool regresses() const { return params_.estimator() != Params::MONTE_CARLO; }
  /// Evaluations for each direction.
  [[nodiscard]] std::size_t width() const { return antithetic() ? 2 : 1; }

  /// How much the reward rises along each surviving direction.
  [[nodiscard]] std::vector<double> rises(const Survivors& survivors) const {
    const std::vector<double>& values = survivors.values;
    const double middle = antithetic() ? 0 : mean_of(values);
    std::vector<double> found(survivors.directions.size());
    for (std::size_t i = 0; i < found.size(); ++i) {
      found[i] = antithetic() ? values[2 * i] / 2 - values[2 * i + 1] / 2 : values[i] - middle;
    }
    return found;
  }

  [[nodiscard]] GradientSource monte_carlo(const Generation& generation,
                                           const Survivors& survivors) const {
    const std::vector<std::size_t> kept = survivors.top(params_.top_directions());
    // ml-compiler-opt doubles a gradient from selected pairs.
    const double boost = antithetic() && kept.size() < survivors.directions.size() ? 2 : 1;
    const std::vector<double> rise = rises(survivors);
    const double divisor = static_cast<double>(kept.size()) * sigma_ / boost;
    std::vector<float> weights(generation.rewards.size() / width());
    for (const std::size_t i : kept) {
      weights[survivors.directions[i]] = saturated(rise[i] / divisor);
    }
    return [this, &generation, weights = std::move(weights)](std::size_t offset,
                                                             std::span<float> out) {
      generation.directions.combine(generation.number, weights, offset, out);
      if (scale_) {
        std::ranges::transform(out, std::span(*scale_).subspan(offset), out.begin(),
                               std::multiplies());
      }
    };
  }

  void regress(const Generation& generation, const Survivors& survivors) {
    const Matrix x = perturbations(generation.directions, generation.number, survivors.directions);
    const std::vector<double> y = rises(survivors);
    const double alpha = params_.estimator() == Params::LINEAR ? 0 : params_.alpha();
    std::ranges::transform(params_.estimator() == Params::LASSO ? lasso_regression(x, y, alpha)
                                                                : ridge_regression(x, y, alpha),
                           gradient_.begin(), saturated);
  }

  [[nodiscard]] Matrix perturbations(const Directions& directions, std::uint64_t generation,
                                     std::span<const std::size_t> indices) const {
    Matrix matrix(indices.size(), dimension_);
    for (std::size_t i = 0; i < indices.size(); ++i) {
      const std::span<double> row = matrix.row(i);
      directions.read(generation, indices[i], row);
      for (std::size_t j = 0; j < row.size(); ++j) {
        row[j] *= scale_ ? sigma_ * static_cast<double>((*scale_)[j]) : sigma_;
      }
    }
    return matrix;
  }

  [[nodiscard]] pb::Curvature curvature(const Generation& generation,
                                        const Survivors& survivors) const {
    const std::vector<double>& values = survivors.values;
    const double middle = mean_of(values);
    const double divisor = static_cast<double>(values.size()) * sigma_ * sigma_ * sigma_ * sigma_;
    pb::Curvature curvature;
    curvature.set_generation(generation.number);
    auto& weights = *curvature.mutable_weights();
    weights.Resize(static_cast<int>(generation.rewards.size() / width()), 0);
    for (std::size_t i = 0; i < values.size(); ++i) {
      weights[static_cast<int>(survivors.directions[i / width()])] +=
          (values[i] - middle) / divisor;
    }
    return curvature;
  }

  Params params_;
  double sigma_ = 0;
  pb::Train::Shaping shaping_ = pb::Train::RANK;
  std::vector<float> initial_;
  std::shared_ptr<const std::vector<float>> scale_;
  std::optional<TrustRegion> trust_region_;
  std::size_t dimension_ = 0;
  /// Only for a regression or a trust region.
  std::vector<float> gradient_;
};

}  // namespace

void register_gradient_strategy(Registry& registry) {
  registry.add<Strategy, Params>("gradient",
                                 [](const Params& params) -> Result<std::unique_ptr<Strategy>> {
                                   TRY(validate(params));
                                   return std::make_unique<GradientStrategy>(params);
                                 });
}

}  // namespace troupe
