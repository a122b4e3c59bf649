// PyTorch's two schedules that move the rate up and down, and momentum against it.

#include <algorithm>
#include <cmath>

#include "actors/base/portable_math.hpp"
#include "actors/trainer/schedules/formula.hpp"
#include "actors/trainer/schedules/schedules.hpp"
#include "messages/schedules.pb.h"

namespace troupe {
namespace {

template <class Params>
class Cycling : public Formula {
public:
  explicit Cycling(Params params) : Formula(params.last_epoch()), params_(std::move(params)) {}

protected:
  [[nodiscard]] const Params& params() const { return params_; }
  [[nodiscard]] double top_rate() const { return top_rate_; }

  /// Takes what both kinds have. The two numbers are the defaults for momentum.
  Result<Warnings> attach_bounds(const ScheduleContext& context, double low, double high) {
    top_rate_ = TRY(for_group(context, "max_lr", params_.max_lr(), 0));
    low_momentum_ = TRY(for_group(context, "base_momentum", params_.base_momentum(), low));
    high_momentum_ = TRY(for_group(context, "max_momentum", params_.max_momentum(), high));
    cycles_momentum_ = params_.cycle_momentum() && context.base.momentum;
    return check_momentum(context, params_.cycle_momentum());
  }

  /// `height` is 0 at the bottom of the cycle, and 1 at its top.
  [[nodiscard]] std::optional<double> momentum_at(double height) const {
    return cycles_momentum_
               ? std::optional(high_momentum_ - (high_momentum_ - low_momentum_) * height)
               : std::nullopt;
  }

private:
  Params params_;
  double top_rate_ = 0;
  double low_momentum_ = 0;
  double high_momentum_ = 0;
  bool cycles_momentum_ = false;
};

class Cyclic final : public Cycling<pb::CyclicLrParams> {
public:
  using Cycling::Cycling;

  Result<Warnings> attach(const ScheduleContext& context) override {
    low_ = TRY(for_group(context, "base_lr", params().base_lr(), 0));
    return attach_bounds(context, 0.8, 0.9);
  }

private:
  [[nodiscard]] StepSize at(std::uint64_t updates) const override {
    const std::uint64_t up = params().step_size_up();
    const std::uint64_t down = params().has_step_size_down() ? params().step_size_down() : up;
    const std::uint64_t phase = updates % (up + down);
    double height = phase <= up ? ratio(phase, up) : ratio(up + down - phase, down);
    if (params().mode() == pb::CyclicLrParams::TRIANGULAR2) {
      height *= portable::power(0.5, updates / (up + down));
    } else if (params().mode() == pb::CyclicLrParams::EXP_RANGE) {
      height *= portable::power(params().gamma(), updates);
    }
    return {low_ + (top_rate() - low_) * height, momentum_at(height)};
  }

  double low_ = 0;
};

class SingleCycle final : public Cycling<pb::OneCycleLrParams> {
public:
  using Cycling::Cycling;

  Result<Warnings> attach(const ScheduleContext& context) override {
    if (total() == 0) {
      return bad_setting("total_steps", "missing; add it, or both epochs and steps_per_epoch");
    }
    return attach_bounds(context, 0.85, 0.95);
  }

private:
  [[nodiscard]] double total() const {
    return params().has_total_steps()
               ? static_cast<double>(params().total_steps())
               : static_cast<double>(params().epochs()) * params().steps_per_epoch();
  }

  /// From 0 at `start` to 1 at `end`, and 1 from then on.
  [[nodiscard]] double progress(double step, double start, double end) const {
    const double share = step < end ? (step - start) / (end - start) : 1;
    return params().anneal_strategy() == pb::OneCycleLrParams::LINEAR
               ? share
               : 1 - portable::half_cosine(share);
  }

  [[nodiscard]] StepSize at(std::uint64_t updates) const override {
    const auto step = static_cast<double>(updates);
    const double first = top_rate() / params().div_factor();
    const double last = first / params().final_div_factor();
    const double top = params().pct_start() * total() - 1;
    if (!params().three_phase() && step > top) {
      const double height = 1 - progress(step, top, total() - 1);
      return {last + (top_rate() - last) * height, momentum_at(height)};
    }
    if (step > 2 * top) {
      return {first + (last - first) * progress(step, 2 * top, total() - 1), momentum_at(0)};
    }
    const double height = step <= top ? progress(step, 0, top) : 1 - progress(step, top, 2 * top);
    return {first + (top_rate() - first) * height, momentum_at(height)};
  }
};

}  // namespace

void register_pytorch_cycles(Registry& registry) {
  registry.add<Schedule, pb::CyclicLrParams, Cyclic>("CyclicLR");
  registry.add<Schedule, pb::OneCycleLrParams, SingleCycle>("OneCycleLR");
}

}  // namespace troupe
