// Augmented random search, from Mania, Guy and Recht (2018). Normalising observations, which the
// paper adds to it, is the objective's part.

#include <algorithm>
#include <cmath>

#include "actors/base/text.hpp"
#include "actors/trainer/rewards.hpp"
#include "actors/trainer/strategies/strategies.hpp"
#include "actors/worker/kernels/strategy.hpp"
#include "messages/strategies.pb.h"

namespace troupe {
namespace {

class ArsStrategy final : public Strategy {
public:
  explicit ArsStrategy(pb::ArsParams params) : params_(std::move(params)) {}

  [[nodiscard]] Traits traits() const override { return {.antithetic = true, .light = true}; }

  [[nodiscard]] std::size_t default_population(std::size_t /*dimension*/) const override {
    return std::max<std::size_t>(32, std::size_t{4} * params_.top_directions());
  }

  [[nodiscard]] Result<> check(std::size_t /*dimension*/, std::size_t population) const override {
    TRY(check_pairs(population));
    if (params_.top_directions() > population / 2) {
      return bad_setting("strategy.params.top_directions",
                         "is {}, but a population of {} has only {}: each takes two evaluations",
                         params_.top_directions(), population,
                         count_of(population / 2, "direction"));
    }
    return {};
  }

  void start(const pb::Train& train, std::span<const float> /*center*/,
             std::string_view /*saved*/) override {
    sigma_ = static_cast<float>(train.sigma());
  }

  void ask(Parameters& parameters) const override {
    parameters.sigma = sigma_;
    parameters.antithetic = true;
  }

  void tell(const Generation& generation, std::span<float> center) override {
    const std::vector<float> weights = weigh(generation.rewards);
    std::vector<float> move(std::min(center.size(), noise::block_size));
    for (std::size_t start = 0; start < center.size(); start += noise::block_size) {
      move.resize(std::min(center.size() - start, noise::block_size));
      generation.directions.combine(generation.number, weights, start, move);
      std::ranges::transform(move, center.subspan(start), center.subspan(start).begin(),
                             std::plus());
    }
  }

  [[nodiscard]] std::string save() const override { return ""; }

private:
  /// How far to move along each direction: step_size * (r+ - r-) / (b * deviation) for the b that
  /// are kept, where the deviation is that of their 2b rewards.
  [[nodiscard]] std::vector<float> weigh(std::span<const double> rewards) const {
    const Survivors survivors(rewards, true);
    const std::vector<std::size_t> kept = survivors.top(params_.top_directions());
    std::vector<double> values;
    for (const std::size_t i : kept) {
      values.insert(values.end(), {survivors.values[2 * i], survivors.values[2 * i + 1]});
    }
    // The step does not depend on the rewards' scale, so they are brought to where their squares
    // neither overflow nor vanish. A power of two scales without rounding.
    int exponent = 0;
    std::frexp(std::ranges::max(values, {}, [](double value) { return std::abs(value); }),
               &exponent);
    for (double& value : values) {
      value = std::ldexp(value, -exponent);
    }
    const double mean = mean_of(values);
    double squares = 0;
    for (const double value : values) {
      squares += (value - mean) * (value - mean);
    }
    const double divisor =
        static_cast<double>(kept.size()) * std::sqrt(squares / static_cast<double>(values.size()));
    std::vector<float> weights(rewards.size() / 2);
    for (std::size_t i = 0; i < kept.size() && divisor > 0; ++i) {
      weights[survivors.directions[kept[i]]] =
          saturated(params_.step_size() * (values[2 * i] - values[2 * i + 1]) / divisor);
    }
    return weights;
  }

  pb::ArsParams params_;
  float sigma_ = 0;
};

}  // namespace

void register_ars(Registry& registry) { registry.add<Strategy, pb::ArsParams, ArsStrategy>("ars"); }

}  // namespace troupe
