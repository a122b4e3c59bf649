#include "actors/trainer/optimizers/optimizers.hpp"

#include <array>
#include <cmath>
#include <vector>

#include "actors/base/floats.hpp"
#include "actors/base/portable_math.hpp"
#include "actors/worker/kernels/kernels.hpp"
#include "actors/worker/kernels/sharing.hpp"
#include "messages/parts.pb.h"
#include "troupe/optimizer.hpp"

namespace troupe {
namespace {

/// An optimizer whose state is a step count and `count` running averages, which start at zero.
template <std::size_t count>
class Averaging : public Optimizer {
public:
  /// The count as 8 bytes, then the averages as float32.
  [[nodiscard]] std::string save() const final {
    std::string state(reinterpret_cast<const char*>(&steps_), sizeof steps_);
    state.reserve(sizeof steps_ + count * bytes_of(averages_[0]).size());
    for (const std::vector<float>& values : averages_) {
      state += bytes_of(values);
    }
    return state;
  }

  void restore(std::string_view state) final {
    state.remove_prefix(state.copy(reinterpret_cast<char*>(&steps_), sizeof steps_));
    const std::size_t size = state.size() / count;
    for (std::size_t i = 0; i < count; ++i) {
      averages_[i] = floats_from(state.substr(i * size, size));
    }
  }

  void allow_threads(std::size_t threads) final { threads_ = threads; }

protected:
  std::uint64_t count_step() { return ++steps_; }

  float* average(std::size_t index, std::size_t dimension) {
    averages_[index].resize(dimension);
    return averages_[index].data();
  }

  std::size_t threads_ = 1;

private:
  std::uint64_t steps_ = 0;
  std::array<std::vector<float>, count> averages_;
};

/// v = momentum * v + (1 - momentum) * gradient, so that momentum leaves the step's scale alone.
class Sgd final : public Averaging<1> {
public:
  explicit Sgd(pb::SgdParams params) : params_(std::move(params)) {}

  [[nodiscard]] StepSize base() const override { return {params_.lr()}; }

  void step(std::span<float> parameters, std::span<const float> gradient,
            const StepSize& size) override {
    count_step();
    const kernels::MomentumStep factors{.rate = static_cast<float>(size.lr),
                                        .momentum = static_cast<float>(params_.momentum()),
                                        .gain = static_cast<float>(1 - params_.momentum())};
    float* velocity = average(0, parameters.size());
    in_shares(threads_, parameters, [&](std::size_t offset, std::span<float> share) {
      kernels::momentum_step(factors, gradient.data() + offset, velocity + offset, share);
    });
  }

private:
  pb::SgdParams params_;
};

class Adam final : public Averaging<2> {
public:
  explicit Adam(pb::AdamParams params) : params_(std::move(params)) {}

  [[nodiscard]] StepSize base() const override { return {params_.lr(), params_.beta1()}; }

  void step(std::span<float> parameters, std::span<const float> gradient,
            const StepSize& size) override {
    const double beta1 = size.momentum.value_or(params_.beta1());
    const std::uint64_t steps = count_step();
    const double correction = std::sqrt(1 - portable::power(params_.beta2(), steps)) /
                              (1 - portable::power(beta1, steps));
    const kernels::AdamStep factors{.rate = static_cast<float>(size.lr * correction),
                                    .beta1 = static_cast<float>(beta1),
                                    .gain1 = static_cast<float>(1 - beta1),
                                    .beta2 = static_cast<float>(params_.beta2()),
                                    .gain2 = static_cast<float>(1 - params_.beta2()),
                                    .epsilon = static_cast<float>(params_.epsilon())};
    float* first = average(0, parameters.size());
    float* second = average(1, parameters.size());
    in_shares(threads_, parameters, [&](std::size_t offset, std::span<float> share) {
      kernels::adam_step(factors, gradient.data() + offset, first + offset, second + offset, share);
    });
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
