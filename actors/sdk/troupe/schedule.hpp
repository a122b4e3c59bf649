#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/error.hpp"
#include "troupe/optimizer.hpp"
#include "troupe/workplace.hpp"

namespace troupe {

/// What a schedule is applied to.
struct ScheduleContext {
  /// The optimizer's own settings.
  StepSize base;
  /// The trainer's metric is a reward. DeepSpeed's and PyTorch's is a loss.
  bool maximizes = true;
  /// A trainer has one group of parameters. With several, each has its own copy of the schedule.
  std::size_t group = 0;
  std::size_t groups = 1;
};

/// Chooses the step size of each update. Constructing one is cheap; only the trainer calls `start`
/// and what follows it, from one thread.
class Schedule {
public:
  static constexpr std::string_view kind = "lr_schedule";

  virtual ~Schedule() = default;

  /// Called first. Returns warnings about settings that are valid, but probably not meant.
  virtual Result<std::vector<std::string>> attach(const ScheduleContext& context) = 0;
  [[nodiscard]] virtual std::vector<Source> sources(const Path& /*folder*/) const { return {}; }
  /// Whether the calls below may wait for something, and so need a thread of their own.
  [[nodiscard]] virtual bool blocks() const { return false; }

  /// Returns the step size that follows `updates` updates. `state` is what `save` gave at that
  /// point, or empty if there is none.
  virtual Result<StepSize> start(const Workplace& workplace, std::uint64_t updates,
                                 const std::string& state) = 0;
  /// Called after each update with its generation's metric. Returns the next step size.
  virtual Result<StepSize> step(double metric) = 0;
  /// Whatever the count of updates does not already say.
  virtual Result<std::string> save() { return ""; }
};

/// Refuses a rate that is negative or not finite, and a momentum outside [0, 1).
Result<> check_step_size(const StepSize& size, std::uint64_t updates);

}  // namespace troupe
