// These keep DeepSpeed's quirks, so that a pasted configuration gives the rates that it gave there.

#include <algorithm>
#include <cmath>

#include "actors/base/portable_math.hpp"
#include "actors/trainer/schedules/formula.hpp"
#include "actors/trainer/schedules/schedules.hpp"
#include "messages/schedules.pb.h"

namespace troupe {
namespace {

constexpr double default_rate = 0.001;

void warn_of_default_rate(const ScheduleContext& context, std::string_view key, bool is_set,
                          Warnings& warnings) {
  if (!is_set && !std::isnan(context.base.lr) && context.base.lr != default_rate) {
    warnings.push_back(fmt::format("{} defaults to {}, which overrides the optimizer's lr of {}",
                                   key, default_rate, context.base.lr));
  }
}

template <class Params>
class Warming : public Formula {
public:
  explicit Warming(Params params)
      : Formula(params.last_batch_iteration()), params_(std::move(params)) {}

protected:
  [[nodiscard]] const Params& params() const { return params_; }
  [[nodiscard]] std::uint64_t warmup_steps() const {
    return std::max<std::uint64_t>(2, params_.warmup_num_steps());
  }
  [[nodiscard]] bool warming(std::uint64_t updates) const { return updates <= warmup_steps(); }

  /// From 0 to 1. It lags one update, so the first two both get 0.
  [[nodiscard]] double warmth(std::uint64_t updates) const {
    if (updates == 0 || !warming(updates)) {
      return updates == 0 ? 0 : 1;
    }
    return params_.warmup_type() == pb::LINEAR
               ? ratio(updates - 1, warmup_steps())
               : portable::log(static_cast<double>(updates)) /
                     portable::log(static_cast<double>(warmup_steps()));
  }

  [[nodiscard]] std::uint64_t decay_steps(std::uint64_t total) const {
    return total > warmup_steps() ? total - warmup_steps() : 1;
  }

  [[nodiscard]] Warnings check_total(std::uint64_t total) const {
    if (total >= params_.warmup_num_steps()) {
      return {};
    }
    return {fmt::format("total_num_steps ({}) is less than warmup_num_steps ({})", total,
                        params_.warmup_num_steps())};
  }

private:
  Params params_;
};

class Warmup final : public Warming<pb::WarmupParams> {
public:
  using Warming::Warming;

  Result<Warnings> attach(const ScheduleContext& context) override {
    low_ = TRY(for_group(context, "warmup_min_lr", params().warmup_min_lr(), 0));
    high_ = TRY(for_group(context, "warmup_max_lr", params().warmup_max_lr(), context.base.lr));
    return Warnings();
  }

private:
  [[nodiscard]] StepSize at(std::uint64_t updates) const override {
    return {low_ + (high_ - low_) * warmth(updates)};
  }

  double low_ = 0;
  double high_ = 0;
};

class WarmupDecay final : public Warming<pb::WarmupDecayParams> {
public:
  using Warming::Warming;

  Result<Warnings> attach(const ScheduleContext& context) override {
    low_ = TRY(for_group(context, "warmup_min_lr", params().warmup_min_lr(), 0));
    high_ = TRY(for_group(context, "warmup_max_lr", params().warmup_max_lr(), default_rate));
    Warnings warnings = check_total(params().total_num_steps());
    warn_of_default_rate(context, "warmup_max_lr", !params().warmup_max_lr().empty(), warnings);
    return warnings;
  }

private:
  [[nodiscard]] StepSize at(std::uint64_t updates) const override {
    const std::uint64_t total = params().total_num_steps();
    const double share = warming(updates)
                             ? warmth(updates)
                             : ratio(total - std::min(total, updates - 1), decay_steps(total));
    return {low_ + (high_ - low_) * share};
  }

  double low_ = 0;
  double high_ = 0;
};

class WarmupCosine final : public Warming<pb::WarmupCosineParams> {
public:
  using Warming::Warming;

  Result<Warnings> attach(const ScheduleContext& context) override {
    base_ = context.base.lr;
    return check_total(params().total_num_steps());
  }

private:
  [[nodiscard]] StepSize at(std::uint64_t updates) const override {
    if (warming(updates)) {
      const double least = params().warmup_min_ratio();
      return {updates == 0 ? 0 : base_ * (least + (1 - least) * warmth(updates))};
    }
    const double least = params().cos_min_ratio();
    const double progress =
        std::min(1.0, ratio(updates - warmup_steps(), decay_steps(params().total_num_steps())));
    return {base_ * (least + (1 - least) * portable::half_cosine(progress))};
  }

  double base_ = 0;
};

class RangeTest final : public Formula {
public:
  explicit RangeTest(pb::RangeTestParams params)
      : Formula(params.last_batch_iteration()), params_(std::move(params)) {}

  Result<Warnings> attach(const ScheduleContext& context) override {
    low_ = TRY(
        for_group(context, "lr_range_test_min_lr", params_.lr_range_test_min_lr(), default_rate));
    Warnings warnings;
    warn_of_default_rate(context, "lr_range_test_min_lr", !params_.lr_range_test_min_lr().empty(),
                         warnings);
    return warnings;
  }

private:
  [[nodiscard]] StepSize at(std::uint64_t updates) const override {
    const std::uint64_t size = params_.lr_range_test_step_size();
    const std::uint64_t counted =
        params_.lr_range_test_staircase() ? updates - updates % size : updates;
    return {low_ * (1 + params_.lr_range_test_step_rate() * ratio(counted, size))};
  }

  pb::RangeTestParams params_;
  double low_ = 0;
};

class OneCycle final : public Formula {
public:
  explicit OneCycle(pb::OneCycleParams params)
      : Formula(params.last_batch_iteration()), params_(std::move(params)) {}

  Result<Warnings> attach(const ScheduleContext& context) override {
    low_ = TRY(for_group(context, "cycle_min_lr", params_.cycle_min_lr(), 0));
    high_ = TRY(for_group(context, "cycle_max_lr", params_.cycle_max_lr(), 0));
    low_momentum_ = TRY(for_group(context, "cycle_min_mom", params_.cycle_min_mom(), 0.8));
    high_momentum_ = TRY(for_group(context, "cycle_max_mom", params_.cycle_max_mom(), 0.9));
    cycles_momentum_ = params_.cycle_momentum() && context.base.momentum;
    return check_momentum(context, params_.cycle_momentum());
  }

private:
  /// Where DeepSpeed's decay would take momentum to 1 and beyond.
  static constexpr double most_momentum = 0.999;

  /// part / whole, rounded down to a stair if there are any.
  static double climb(std::uint64_t part, std::uint64_t whole, std::uint64_t stairs) {
    return stairs == 0 ? ratio(part, whole) : ratio(part * stairs / whole, stairs);
  }

  [[nodiscard]] StepSize at(std::uint64_t updates) const override {
    const std::uint64_t up = params_.cycle_first_step_size();
    const std::uint64_t down =
        params_.has_cycle_second_step_size() ? params_.cycle_second_step_size() : up;
    double rate = 0;
    double momentum = 0;
    if (updates < up + down) {
      const std::uint64_t stairs_up = params_.cycle_first_stair_count();
      const std::uint64_t stairs_down =
          params_.has_cycle_second_stair_count() ? params_.cycle_second_stair_count() : stairs_up;
      const double height = updates <= up ? climb(updates, up, stairs_up)
                                          : climb(up + down - updates, down, stairs_down);
      rate = low_ + (high_ - low_) * height;
      momentum =
          updates == 0 ? low_momentum_ : high_momentum_ - (high_momentum_ - low_momentum_) * height;
    } else {
      const double decays = params_.decay_step_size() == 0
                                ? 0
                                : ratio(updates - up - down, params_.decay_step_size());
      rate = low_ / (1 + params_.decay_lr_rate() * decays);
      momentum = std::min(high_momentum_ * (1 + params_.decay_mom_rate() * decays),
                          std::max(high_momentum_, most_momentum));
    }
    return {rate, cycles_momentum_ ? std::optional(momentum) : std::nullopt};
  }

  pb::OneCycleParams params_;
  double low_ = 0;
  double high_ = 0;
  double low_momentum_ = 0;
  double high_momentum_ = 0;
  bool cycles_momentum_ = false;
};

}  // namespace

void register_deepspeed_schedules(Registry& registry) {
  registry.add<Schedule, pb::WarmupParams, Warmup>("WarmupLR");
  registry.add<Schedule, pb::WarmupDecayParams, WarmupDecay>("WarmupDecayLR");
  registry.add<Schedule, pb::WarmupCosineParams, WarmupCosine>("WarmupCosineLR");
  registry.add<Schedule, pb::RangeTestParams, RangeTest>("LRRangeTest");
  registry.add<Schedule, pb::OneCycleParams, OneCycle>("OneCycle");
}

}  // namespace troupe
