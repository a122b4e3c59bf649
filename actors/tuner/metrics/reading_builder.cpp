#include "actors/tuner/metrics/reading_builder.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace troupe {
namespace {

constexpr int recent_kept = 20;
/// After so many points, the curve keeps one each time training has got longer by this factor.
constexpr int all_kept_until = 64;
constexpr double thinning_factor = 1.04;

}  // namespace

ReadingBuilder::ReadingBuilder(pb::Metric metric, pb::Reading earlier)
    : metric_(std::move(metric)), earlier_(std::move(earlier)), reading_(earlier_) {}

bool ReadingBuilder::add(const Sample& sample) {
  StepPosition at = sample.at;
  const bool reported = sample.form == Sample::Form::reported;
  if (!sample.value) {
    const bool moved = form_ != Sample::Form::none && reported == reading_.reported() &&
                       at.axis == reading_.axis() && at.step > reading_.position();
    reading_.set_position(moved ? at.step : reading_.position());
    return moved;
  }
  if (sample.form < form_ || (earlier_.reported() && !reported)) {
    return false;
  }
  const bool counted = at.axis == pb::Reading::COUNT;
  const bool first = std::exchange(form_, sample.form) != sample.form;
  if (first) {
    join_earlier(at);
  }
  if (!first && sample.redraw && (counted || at.step == latest_step_)) {
    reading_ = before_latest_;
  } else {
    before_latest_ = reading_;
  }
  latest_step_ = at.step;
  reading_.set_reported(reported);
  if (reading_.skipped() < metric_.warmup()) {
    reading_.set_skipped(reading_.skipped() + 1);
    return true;
  }
  if (counted) {
    at.step = static_cast<double>(reading_.count() + reading_.skipped() + 1);
    at.provisional = sample.redraw;
  }
  add_to_curve(at, *sample.value);
  add_to_summary(at.axis == reading_.axis() ? at.step : reading_.last_step(), *sample.value);
  return true;
}

void ReadingBuilder::join_earlier(const StepPosition& first) {
  reading_ = earlier_;
  steps_back_ = 0;
  const bool keeps_all = metric_.attempts() == pb::Metric::ALL;
  const bool counted = first.axis == pb::Reading::COUNT;
  const bool has_curve = !earlier_.steps().empty();
  const bool resumed =
      counted ? keeps_all
              : has_curve && first.axis == earlier_.axis() && first.step > earlier_.steps(0);
  began_again_ = has_curve && !resumed;
  if (!resumed && !keeps_all) {
    reading_.Clear();
  } else if (!counted) {
    rewind_to(resumed ? first.step : -HUGE_VAL);
  }
}

/// Training repeats the steps since its checkpoint, so their earlier values go.
void ReadingBuilder::rewind_to(double step) {
  const auto kept =
      static_cast<int>(std::ranges::lower_bound(reading_.steps(), step) - reading_.steps().begin());
  reading_.mutable_steps()->Truncate(kept);
  reading_.mutable_values()->Truncate(kept);
  if (metric_.attempts() == pb::Metric::ALL || reading_.last_step() < step) {
    return;
  }
  reading_.clear_count();
  reading_.clear_sum();
  reading_.clear_recent();
  for (int i = 0; i < kept; ++i) {
    add_to_summary(reading_.steps(i), reading_.values(i));
  }
  // The best value may have been left out when the curve was thinned.
  if (earlier_.best_step() < step) {
    reading_.set_best(earlier_.best());
    reading_.set_best_step(earlier_.best_step());
  }
}

void ReadingBuilder::add_to_summary(double step, double value) {
  const double best = reading_.best();
  const bool better = metric_.goal() == pb::Metric::MAXIMIZE ? value > best : value < best;
  if (reading_.count() == 0 || !std::isfinite(best) || (std::isfinite(value) && better)) {
    reading_.set_best(value);
    reading_.set_best_step(step);
  }
  reading_.set_count(reading_.count() + 1);
  reading_.set_sum(reading_.sum() + value);
  if (reading_.recent_size() == recent_kept) {
    reading_.mutable_recent()->erase(reading_.recent().begin());
  }
  reading_.add_recent(value);
  reading_.set_last_step(step);
}

void ReadingBuilder::add_to_curve(const StepPosition& at, double value) {
  if (at.axis < reading_.axis() || !std::isfinite(at.step)) {
    return;
  }
  if (at.axis > reading_.axis()) {
    reading_.set_axis(at.axis);
    reading_.clear_steps();
    reading_.clear_values();
  }
  const int size = reading_.steps_size();
  const double last = size > 0 ? reading_.steps(size - 1) : -HUGE_VAL;
  if (at.step < last) {
    // A single step backwards may be a summary at the end, which repeats the best epoch.
    reading_.set_out_of_order(reading_.out_of_order() || ++steps_back_ > 1);
    return;
  }
  reading_.set_position(at.step);
  reading_.set_total(at.total);
  reading_.set_provisional(reading_.provisional() || at.provisional || at.step == last);
  if (at.step == last) {
    reading_.set_values(size - 1, value);
  } else if (size < all_kept_until ||
             at.step - reading_.steps(0) >= thinning_factor * (last - reading_.steps(0))) {
    reading_.add_steps(at.step);
    reading_.add_values(value);
  }
  // A restarted script that numbers its steps from the start may still have loaded a checkpoint.
  // Only the same first value shows that it did start over.
  if (began_again_ && reading_.steps_size() > 1 && reading_.values(0) != earlier_.values(0)) {
    reading_.set_out_of_order(true);
  }
}

}  // namespace troupe
