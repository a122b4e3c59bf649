#include "actors/trainer/optimizers/optimizers.hpp"

#include <array>
#include <cmath>
#include <vector>

#include "actors/base/floats.hpp"
#include "actors/base/optimizer.hpp"
#include "actors/worker/kernels/kernels.hpp"
#include "messages/parts.pb.h"
#include "messages/state.pb.h"

namespace troupe {
namespace {

/// std::pow differs between CPUs in its last bit.
double power(double base, std::uint64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    result *= exponent % 2 == 1 ? base : 1;
  }
  return result;
}

/// An optimizer whose state is a step count and `count` running averages, which start at zero.
template <std::size_t count>
class Averaging : public Optimizer {
public:
  void save(pb::OptimizerState& state) const final {
    state.set_steps(steps_);
    for (const std::vector<float>& values : averages_) {
      state.add_vectors(std::string(bytes_of(values)));
    }
  }

  void load(const pb::OptimizerState& state) final {
    steps_ = state.steps();
    for (int i = 0; i < std::min<int>(count, state.vectors_size()); ++i) {
      averages_[i] = floats_from(state.vectors(i));
    }
  }

protected:
  std::uint64_t count_step() { return ++steps_; }

  float* average(std::size_t index, std::size_t dimension) {
    averages_[index].resize(dimension);
    return averages_[index].data();
  }

private:
  std::uint64_t steps_ = 0;
  std::array<std::vector<float>, count> averages_;
};

/// v = momentum * v + (1 - momentum) * gradient, so that momentum leaves the step's scale alone.
class Sgd final : public Averaging<1> {
public:
  explicit Sgd(pb::SgdParams params) : params_(std::move(params)) {}

  void step(std::span<float> parameters, std::span<const float> gradient) override {
    count_step();
    kernels::momentum_step({.rate = static_cast<float>(params_.lr()),
                            .momentum = static_cast<float>(params_.momentum()),
                            .gain = static_cast<float>(1 - params_.momentum())},
                           gradient.data(), average(0, parameters.size()), parameters);
  }

private:
  pb::SgdParams params_;
};

class Adam final : public Averaging<2> {
public:
  explicit Adam(pb::AdamParams params) : params_(std::move(params)) {}

  void step(std::span<float> parameters, std::span<const float> gradient) override {
    const std::uint64_t steps = count_step();
    const double correction =
        std::sqrt(1 - power(params_.beta2(), steps)) / (1 - power(params_.beta1(), steps));
    kernels::adam_step({.rate = static_cast<float>(params_.lr() * correction),
                        .beta1 = static_cast<float>(params_.beta1()),
                        .gain1 = static_cast<float>(1 - params_.beta1()),
                        .beta2 = static_cast<float>(params_.beta2()),
                        .gain2 = static_cast<float>(1 - params_.beta2()),
                        .epsilon = static_cast<float>(params_.epsilon())},
                       gradient.data(), average(0, parameters.size()),
                       average(1, parameters.size()), parameters);
  }

private:
  pb::AdamParams params_;
};

}  // namespace

void register_optimizers(Registry& registry) {
  registry.add<Optimizer, pb::SgdParams, Sgd>("sgd");
  registry.add<Optimizer, pb::AdamParams, Adam>("adam");
}

}  // namespace troupe
