#pragma once

#include <google/protobuf/repeated_field.h>

#include "troupe/schedule.hpp"

namespace troupe {

using Warnings = std::vector<std::string>;

/// The context's value of a setting that is one number, or one for each group.
inline Result<double> for_group(const ScheduleContext& context, const std::string& key,
                                const google::protobuf::RepeatedField<double>& values,
                                double otherwise) {
  const auto count = static_cast<std::size_t>(values.size());
  if (count > 1 && count != context.groups) {
    return bad_setting(key,
                       "has {} values, one for each group of parameters, but the groups number {}",
                       count, context.groups);
  }
  return count == 0 ? otherwise : values[count == 1 ? 0 : static_cast<int>(context.group)];
}

/// For a schedule that may cycle momentum as well as the rate.
inline Warnings check_momentum(const ScheduleContext& context, bool cycle_momentum) {
  if (cycle_momentum && !context.base.momentum) {
    return {"the optimizer has no beta1, so only its rate is cycled; set cycle_momentum: false"};
  }
  return {};
}

/// A schedule that is a function of the count of updates, and so has no other state.
class Formula : public Schedule {
public:
  Result<StepSize> start(const Workplace& /*workplace*/, std::uint64_t updates,
                         const std::string& /*state*/) final {
    position_ += updates;
    return at(position_);
  }

  Result<StepSize> step(double /*metric*/) final { return at(++position_); }

protected:
  /// `last_step` is DeepSpeed's last_batch_iteration or PyTorch's last_epoch: -1 from the
  /// beginning.
  explicit Formula(std::int64_t last_step) : position_(static_cast<std::uint64_t>(last_step + 1)) {}

  /// The step size after `updates` updates.
  [[nodiscard]] virtual StepSize at(std::uint64_t updates) const = 0;

  static double ratio(std::uint64_t part, std::uint64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  }

private:
  std::uint64_t position_;
};

}  // namespace troupe
