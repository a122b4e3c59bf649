#include <algorithm>

#include "actors/base/portable_math.hpp"
#include "actors/trainer/schedules/formula.hpp"
#include "actors/trainer/schedules/schedules.hpp"
#include "messages/schedules.pb.h"

namespace troupe {
namespace {

double rate_at(const pb::StepParams& params, double base, std::uint64_t updates) {
  return base * portable::power(params.gamma(), updates / params.step_size());
}

double rate_at(const pb::ExponentialParams& params, double base, std::uint64_t updates) {
  return base * portable::power(params.gamma(), updates);
}

double rate_at(const pb::MultiStepParams& params, double base, std::uint64_t updates) {
  const auto passed = std::ranges::count_if(
      params.milestones(), [updates](std::uint64_t milestone) { return milestone <= updates; });
  return base * portable::power(params.gamma(), static_cast<std::uint64_t>(passed));
}

double rate_at(const pb::ConstantParams& params, double base, std::uint64_t updates) {
  return updates < params.total_iters() ? base * params.factor() : base;
}

/// From 0 to 1, where it stays.
double share_done(std::uint64_t updates, std::uint64_t total) {
  return static_cast<double>(std::min(updates, total)) / static_cast<double>(total);
}

double rate_at(const pb::LinearParams& params, double base, std::uint64_t updates) {
  return base * (params.start_factor() + (params.end_factor() - params.start_factor()) *
                                             share_done(updates, params.total_iters()));
}

double rate_at(const pb::PolynomialParams& params, double base, std::uint64_t updates) {
  const double left = 1 - share_done(updates, params.total_iters());
  if (left == 0 || left == 1) {
    return params.power() == 0 ? base : base * left;
  }
  return base * portable::exp(std::max(params.power() * portable::log(left), -700.0));
}

double anneal(double base, double least, std::uint64_t elapsed, std::uint64_t period) {
  return least + (base - least) * portable::half_cosine(static_cast<double>(elapsed) /
                                                        static_cast<double>(period));
}

/// After T_max updates the cosine goes on, and climbs back.
double rate_at(const pb::CosineParams& params, double base, std::uint64_t updates) {
  const std::uint64_t phase = updates % (2 * params.t_max());
  return anneal(base, params.eta_min(), std::min(phase, 2 * params.t_max() - phase),
                params.t_max());
}

double rate_at(const pb::WarmRestartsParams& params, double base, std::uint64_t updates) {
  std::uint64_t period = params.t_0();
  for (; params.t_mult() > 1 && updates >= period; period *= params.t_mult()) {
    updates -= period;
  }
  return anneal(base, params.eta_min(), updates % period, period);
}

template <class Params>
class Scaled final : public Formula {
public:
  explicit Scaled(Params params) : Formula(params.last_epoch()), params_(std::move(params)) {}

  Result<Warnings> attach(const ScheduleContext& context) override {
    base_ = context.base.lr;
    return Warnings();
  }

private:
  [[nodiscard]] StepSize at(std::uint64_t updates) const override {
    return {rate_at(params_, base_, updates)};
  }

  Params params_;
  double base_ = 0;
};

class Plateau final : public Schedule {
public:
  explicit Plateau(pb::PlateauParams params) : params_(std::move(params)) {}

  Result<Warnings> attach(const ScheduleContext& context) override {
    least_ = TRY(for_group(context, "min_lr", params_.min_lr(), 0));
    maximizes_ = params_.has_mode() ? params_.mode() == pb::PlateauParams::MAX : context.maximizes;
    state_.set_lr(context.base.lr);
    if (context.maximizes && !maximizes_) {
      return Warnings{
          "mode is min, but the schedule watches the mean reward, which training raises"};
    }
    return Warnings();
  }

  Result<StepSize> start(const Workplace& /*workplace*/, std::uint64_t /*updates*/,
                         const std::string& state) override {
    if (!state_.MergeFromString(state)) {
      return fail("the schedule's saved state is damaged");
    }
    return StepSize{state_.lr()};
  }

  Result<StepSize> step(double metric) override {
    if (!state_.has_best() || improves(metric)) {
      state_.set_best(metric);
      state_.set_bad_updates(0);
    } else {
      state_.set_bad_updates(state_.bad_updates() + 1);
    }
    if (state_.cooldown_left() > 0) {
      state_.set_cooldown_left(state_.cooldown_left() - 1);
      state_.set_bad_updates(0);
    }
    if (state_.bad_updates() > params_.patience()) {
      const double lowered = std::max(state_.lr() * params_.factor(), least_);
      state_.set_lr(state_.lr() - lowered > params_.eps() ? lowered : state_.lr());
      state_.set_cooldown_left(params_.cooldown());
      state_.set_bad_updates(0);
    }
    return StepSize{state_.lr()};
  }

  Result<std::string> save() override { return state_.SerializeAsString(); }

private:
  /// PyTorch scales a relative threshold by the signed best, so that any negative reward that stays
  /// the same would count as better. This uses its size.
  [[nodiscard]] bool improves(double metric) const {
    const double best = state_.best();
    const double margin = params_.threshold() *
                          (params_.threshold_mode() == pb::PlateauParams::REL ? std::abs(best) : 1);
    return maximizes_ ? metric > best + margin : metric < best - margin;
  }

  pb::PlateauParams params_;
  double least_ = 0;
  bool maximizes_ = true;
  pb::PlateauState state_;
};

template <class Params>
void add_scaled(Registry& registry, std::string_view name) {
  registry.add<Schedule, Params, Scaled<Params>>(name);
}

}  // namespace

void register_pytorch_schedules(Registry& registry) {
  add_scaled<pb::StepParams>(registry, "StepLR");
  add_scaled<pb::MultiStepParams>(registry, "MultiStepLR");
  add_scaled<pb::ConstantParams>(registry, "ConstantLR");
  add_scaled<pb::LinearParams>(registry, "LinearLR");
  add_scaled<pb::PolynomialParams>(registry, "PolynomialLR");
  add_scaled<pb::ExponentialParams>(registry, "ExponentialLR");
  add_scaled<pb::CosineParams>(registry, "CosineAnnealingLR");
  add_scaled<pb::WarmRestartsParams>(registry, "CosineAnnealingWarmRestarts");
  registry.add<Schedule, pb::PlateauParams, Plateau>("ReduceLROnPlateau");
  register_pytorch_cycles(registry);
}

}  // namespace troupe
