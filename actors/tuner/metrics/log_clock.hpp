#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "actors/tuner/metrics/reading_builder.hpp"

namespace re2 {
class RE2;
}  // namespace re2

namespace troupe {

/// Follows how far training is, by the epochs, steps and progress bars in a log.
class LogClock {
public:
  /// A progress bar's counter. `total` is 0 if it shows none.
  struct Bar {
    double done = 0;
    double total = 0;
  };

  /// `step_name` is what the log calls its step, if the user has said so.
  explicit LogClock(const std::string& step_name);

  void read(std::string_view line);
  /// For a step that the caller has found on the latest line under the user's name.
  void set_named_step(double step);

  /// The position of a value on the latest line.
  [[nodiscard]] StepPosition position() const;
  /// The bar that the latest line is part of.
  [[nodiscard]] const std::optional<Bar>& bar() const { return bar_; }
  /// Notes that this bar shows the metric, so that its counter can stand in for a step.
  void follow_bar();

private:
  void read_bar(std::string_view line, std::string_view after_epoch);

  std::shared_ptr<const re2::RE2> named_;
  /// The best axis that any line has given, and its latest step.
  StepPosition position_;
  bool on_this_line_ = false;
  bool has_finer_counter_ = false;
  std::optional<Bar> bar_;
  /// The last counter of the bar that shows the metric, and the sum of its earlier rounds.
  Bar followed_;
  double earlier_rounds_ = 0;
};

}  // namespace troupe
