// Separable natural evolution strategies, after Schaul, Glasmachers and Schmidhuber, "High
// Dimensions and Heavy Tails for Natural Evolution Strategies" (2011).

#include "actors/trainer/strategies/self_adapting.hpp"
#include "messages/strategies.pb.h"

namespace troupe {
namespace {

class Snes final : public SelfAdapting {
public:
  void start(const pb::Train& train, std::span<const float> center,
             std::string_view saved) override {
    first_sigma_ = train.sigma();
    state_.ParseFromArray(saved.data(), static_cast<int>(saved.size()));
    state_.mutable_log_deviations()->Resize(static_cast<int>(center.size()),
                                            bounded(portable::log(train.sigma())));
    refresh();
  }

  void ask(Parameters& parameters) const override {
    parameters.sigma = 1;
    parameters.spread = deviations_;
    parameters.antithetic = false;
  }

  void tell(const Generation& generation, std::span<float> center) override {
    const Survivors survivors(generation.rewards, false);
    const std::size_t count = survivors.values.size();
    std::vector<double> utilities =
        weights_by_rank(survivors.values, logarithmic_weights(count, 2));
    const double middle = mean_of(utilities);

    std::vector<double> z(center.size());
    std::vector<double> shift(center.size());
    std::vector<double> stretch(center.size());
    for (std::size_t k = 0; k < count; ++k) {
      generation.directions.read(generation.number, survivors.directions[k], z);
      for (std::size_t i = 0; i < z.size(); ++i) {
        shift[i] += (utilities[k] - middle) * z[i];
        stretch[i] += (utilities[k] - middle) * (z[i] * z[i] - 1);
      }
    }

    const auto dimension = static_cast<double>(center.size());
    const double rate = (3 + portable::log(dimension)) / (5 * std::sqrt(dimension));
    const double growth = widening(survivors, std::ranges::max(*deviations_), first_sigma_);
    double* logs = state_.mutable_log_deviations()->mutable_data();
    for (std::size_t i = 0; i < center.size(); ++i) {
      center[i] += (*deviations_)[i] * static_cast<float>(shift[i]);
      logs[i] = bounded(logs[i] + rate / 2 * stretch[i] + growth);
    }
    refresh();
  }

  [[nodiscard]] std::string save() const override { return state_.SerializeAsString(); }

private:
  static double bounded(double log_deviation) {
    static const double least = portable::log(least_deviation);
    static const double most = portable::log(most_deviation);
    return std::clamp(log_deviation, least, most);
  }

  void refresh() {
    auto deviations = std::make_shared<std::vector<float>>(state_.log_deviations_size());
    std::ranges::transform(state_.log_deviations(), deviations->begin(),
                           [](double log) { return static_cast<float>(portable::exp(log)); });
    deviations_ = std::move(deviations);
  }

  double first_sigma_ = 0;
  pb::SnesState state_;
  std::shared_ptr<const std::vector<float>> deviations_;
};

}  // namespace

void register_snes(Registry& registry) { registry.add<Strategy, NoParams, Snes>("snes"); }

}  // namespace troupe
