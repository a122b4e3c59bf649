#pragma once

#include <cstdint>
#include <optional>

#include "messages/experiment.pb.h"
#include "messages/trials.pb.h"

namespace troupe {

/// How far training has come.
struct StepPosition {
  pb::Reading::Axis axis = pb::Reading::COUNT;
  double step = 0;
  /// The step at which training will end, or 0 if that is unknown.
  double total = 0;
  /// Further values may follow for the same step, as they do during an epoch.
  bool provisional = false;
};

/// What a line of a log, a row of a file or a report says about one metric.
struct Sample {
  /// Ways of giving a value, from the weakest. Once a stronger has been seen, only it counts.
  enum class Form : std::uint8_t {
    none,
    /// `best loss: 0.3`
    best_so_far,
    /// `val loss: 0.3`, for the metric `loss`.
    held_out,
    /// `50 ips`
    before_name,
    /// `computing loss 5 times`
    prose,
    plain,
    reported
  };

  StepPosition at;
  /// Without one, the sample only says that training has moved on.
  std::optional<double> value;
  Form form = Form::plain;
  /// It was drawn over the previous value, which it replaces if their step is the same.
  bool redraw = false;
};

/// Folds one attempt's samples into a summary and a thinned curve.
class ReadingBuilder {
public:
  /// `earlier` is what the trial's earlier attempts have read.
  ReadingBuilder(pb::Metric metric, pb::Reading earlier);

  /// Returns whether the reading has changed.
  bool add(const Sample& sample);

  [[nodiscard]] const pb::Reading& reading() const { return reading_; }
  /// The strongest form seen so far, which is that of the values that count.
  [[nodiscard]] Sample::Form form() const { return form_; }

private:
  /// Decides from this attempt's first step how much of the earlier reading still holds.
  void join_earlier(const StepPosition& first);
  void rewind_to(double step);
  void add_to_summary(double step, double value);
  void add_to_curve(const StepPosition& at, double value);

  pb::Metric metric_;
  pb::Reading earlier_;
  pb::Reading reading_;
  /// The reading before the latest value, to go back to if a redraw replaces that value.
  pb::Reading before_latest_;
  double latest_step_ = 0;
  Sample::Form form_ = Sample::Form::none;
  bool began_again_ = false;
  int steps_back_ = 0;
};

}  // namespace troupe
