#include "actors/trainer/optimizers/optimizers.hpp"

#include <array>
#include <cmath>
#include <vector>

#include <algorithm>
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
  [[nodiscard]] std::vector<std::string_view> state_in_place() const final {
    std::vector<std::string_view> pieces{{reinterpret_cast<const char*>(&steps_), sizeof steps_}};
    for (const std::vector<float>& values : averages_) {
      pieces.push_back(bytes_of(values));
    }
    return pieces;
  }

  [[nodiscard]] std::string save() const final {
    std::string state;
    state.reserve(sizeof steps_ + count * bytes_of(averages_[0]).size());
    for (const std::string_view piece : state_in_place()) {
      state += piece;
    }
    return state;
  }

  void step(std::span<float> parameters, std::span<const float> gradient,
            const StepSize& size) final {
    step_in_pieces(
        parameters,
        [gradient](std::size_t offset, std::span<float> out) {
          std::ranges::copy(gradient.subspan(offset, out.size()), out.begin());
        },
        size);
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

  void forget_averages() { averages_ = {}; }

  /// Calls `apply(offset, gradient, block)` for each block of the parameters. A block's gradient is
  /// used while it is still in the cache.
  template <class Apply>
  void for_each_block(std::span<float> parameters, const GradientSource& source,
                      const Apply& apply) const {
    in_shares(threads_, parameters, [&](std::size_t offset, std::span<float> share) {
      // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the source fills it.
      alignas(64) std::array<float, noise::block_size> gradient;
      for (std::size_t start = 0; start < share.size(); start += gradient.size()) {
        const std::size_t size = std::min(gradient.size(), share.size() - start);
        source(offset + start, std::span(gradient).first(size));
        apply(offset + start, gradient.data(), share.subspan(start, size));
      }
    });
  }

private:
  std::size_t threads_ = 1;
  std::uint64_t steps_ = 0;
  std::array<std::vector<float>, count> averages_;
};

/// v = momentum * v + (1 - momentum) * gradient, so that momentum leaves the step's scale alone.
class Sgd final : public Averaging<1> {
public:
  explicit Sgd(pb::SgdParams params) : params_(std::move(params)) {}

  [[nodiscard]] StepSize base() const override { return {params_.lr()}; }

  void step_in_pieces(std::span<float> parameters, const GradientSource& source,
                      const StepSize& size) override {
    count_step();
    const kernels::MomentumStep factors{.rate = static_cast<float>(size.lr),
                                        .momentum = static_cast<float>(params_.momentum()),
                                        .gain = static_cast<float>(1 - params_.momentum())};
    // Without momentum the velocity is the gradient itself, and need not be kept.
    const bool kept = params_.momentum() > 0;
    kept ? void() : forget_averages();
    float* velocity = average(0, kept ? parameters.size() : 0);
    for_each_block(
        parameters, source, [&](std::size_t offset, float* gradient, std::span<float> block) {
          kernels::momentum_step(factors, gradient, kept ? velocity + offset : gradient, block);
        });
  }

private:
  pb::SgdParams params_;
};

class Adam final : public Averaging<2> {
public:
  explicit Adam(pb::AdamParams params) : params_(std::move(params)) {}

  [[nodiscard]] StepSize base() const override { return {params_.lr(), params_.beta1()}; }

  void step_in_pieces(std::span<float> parameters, const GradientSource& source,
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
    for_each_block(parameters, source,
                   [&](std::size_t offset, const float* gradient, std::span<float> block) {
                     kernels::adam_step(factors, gradient, first + offset, second + offset, block);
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
