#include "actors/tuner/curve_judge.hpp"

#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "actors/base/text.hpp"
#include "actors/tuner/ranking.hpp"

namespace troupe {
namespace {

using re2::RE2;
using Reading = pb::Reading;

constexpr double diverged = std::numeric_limits<double>::max();

/// Whether a name of the space decides how much data a step takes.
bool sets_batch_size(const std::string& name) {
  static const RE2 names(R"((?i)batch[_-]?s|batch$|accum|(?:^|[_.-])m?bsz?(?:$|[_.-]))");
  return RE2::PartialMatch(name, names);
}

/// Whether it decides how long training takes.
bool sets_length(const std::string& name) {
  static const RE2 names(R"((?i)(?:.*\.)?(?:(?:max|num|n|total|train)[_-]?)*)"
                         R"((?:epochs?|steps|iters?|iterations|rounds|generations|estimators))");
  return RE2::FullMatch(name, names);
}

bool counts_batches(Reading::Axis axis) {
  return axis == Reading::BAR || axis == Reading::STEP || axis == Reading::REPORTED_STEP;
}

/// A training loss at step 1 is measured before the first update. Where values are only counted,
/// the first may be an evaluation before training.
double last_untrained_step(Reading::Axis axis) { return axis <= Reading::STEP ? 1 : 0; }

}  // namespace

void CurveJudge::take(const pb::Trial& trial) {
  const std::uint64_t id = trial.id();
  curves_.resize(std::max<std::size_t>(curves_.size(), id + 1));
  best_tracker_.resize(curves_.size());
  running_.erase(id);
  const Reading& reading =
      trial.readings().empty() ? Reading::default_instance() : trial.readings(0);
  if (reading.out_of_order()) {
    note("the steps of some trials went backwards, or began again after a restart");
  }
  const bool failed = trial.status() == pb::Run::FAILED;
  if (failed && !curves_[id].steps.empty()) {
    reconsider_stops();
  }
  if (failed || trial.status() == pb::Run::QUEUED || reading.count() == 0 ||
      reading.out_of_order() || !reading.refusal().empty()) {
    curves_[id] = {};
    best_tracker_[id] = {};
    return;
  }
  // Release 0.1.0 stored neither an axis nor a position.
  const Reading::Axis axis =
      reading.position() == 0 && tune_.metric(0).has_step() ? Reading::NAMED : reading.axis();
  provisional_ |= reading.provisional();
  Curve curve = curve_of(trial, axis);
  // One that has ended by itself among others that run is only compared with, and never judged.
  const bool judged = trial.status() != pb::Run::SUCCEEDED || tune_.parallel() == 1;
  if (!judged || curve.group != curves_[id].group ||
      curve.steps.size() < best_tracker_[id].judged) {
    best_tracker_[id] = {};
  }

  Progress progress{trial.point(), axis == Reading::COUNT,
                    std::max(reading.position(), reading.last_step()), reading.total(),
                    fmt::format("{} {}", curve.group, reading.total())};
  for (const pb::Value& value : trial.point().values()) {
    if (!sets_length(value.name())) {
      continue;
    }
    progress.length_key += ' ' + value.json();
    const bool in_epochs = lower_case(value.name()).find("epoch") != std::string::npos;
    if (progress.total == 0 && !progress.counted && in_epochs == (axis == Reading::EPOCH)) {
      progress.total = parse_number(value.json()).value_or(0);
    }
  }
  curves_[id] = std::move(curve);
  if (judged) {
    judge(id, progress);
  }
  if (const std::vector<double>& steps = curves_[id].steps; !steps.empty()) {
    double& furthest = furthest_[progress.length_key];
    furthest = std::max(furthest, steps.back());
  }
  if (trial.status() == pb::Run::SUCCEEDED && !best_tracker_[id].due) {
    learn_from_complete(trial, progress);
  } else if (trial.status() == pb::Run::RUNNING) {
    running_[id] = std::move(progress);
  }
}

Curve CurveJudge::curve_of(const pb::Trial& trial, Reading::Axis axis) {
  const pb::Metric& metric = tune_.metric(0);
  const Reading& reading = trial.readings(0);
  const bool all_final = !provisional_ || trial.status() == pb::Run::SUCCEEDED;
  Curve curve;
  curve.diverged = !reading.recent().empty() && !std::isfinite(*reading.recent().rbegin());
  for (int i = 0; i < reading.steps_size(); ++i) {
    const double step = reading.steps(i);
    if (step <= last_untrained_step(axis) || (!all_final && step >= reading.position())) {
      continue;
    }
    double loss = std::isfinite(reading.values(i)) ? loss_of(metric, reading.values(i)) : diverged;
    // A trial is judged by the value that it would keep.
    if (metric.take() == pb::Metric::BEST && !curve.losses.empty() && loss != diverged) {
      loss = std::min(loss, curve.losses.back());
    }
    curve.steps.push_back(step);
    curve.losses.push_back(loss);
  }
  if (curve.steps.empty()) {
    return curve;
  }
  std::string key = std::to_string(axis);
  if (counts_batches(axis)) {
    // A bar is drawn by the clock, so its first step says nothing.
    key += fmt::format(" {} {}", reading.total(), axis == Reading::BAR ? 0 : curve.steps.front());
    for (const pb::Value& value : trial.point().values()) {
      key += sets_batch_size(value.name()) ? ' ' + value.json() : "";
    }
  }
  curve.group = groups_.try_emplace(key, groups_.size() + 1).first->second;
  if (curve.group > 1 && counts_batches(axis)) {
    note(
        "a step is not the same amount of training in all trials, as their batch sizes or their "
        "numbers of steps differ. Only like trials are compared. Give the epoch with each value, "
        "or "
        "name the metric's `step` to compare them all by that");
  }
  return curve;
}

void CurveJudge::judge(std::uint64_t trial, const Progress& progress) {
  Curve& curve = curves_[trial];
  Standing& standing = best_tracker_[trial];
  while (!standing.due && standing.judged < curve.steps.size() &&
         (!progress.counted || counts_are_comparable(progress.point))) {
    // The last value of training is a result, and no reason to stop.
    if (const double step = curve.steps[standing.judged];
        step >= progress.position && !trains_beyond(progress, step)) {
      break;
    }
    standing.due = rule_->stops(curve, standing.judged++, curves_);
  }
  // How far it got after that is a matter of timing.
  if (standing.due) {
    curve.steps.resize(standing.judged);
    curve.losses.resize(standing.judged);
  }
}

/// A trial that is due but still runs may have fallen behind only the one that has now failed.
void CurveJudge::reconsider_stops() {
  for (const auto& entry : running_) {
    if (Standing& standing = best_tracker_[entry.first]; standing.due) {
      standing = {standing.judged - 1, false};
    }
  }
}

/// A total may count epochs from 0 or from 1, so only another trial can vouch for the last but one.
bool CurveJudge::trains_beyond(const Progress& progress, double step) const {
  if (progress.total > 0 && (step + 1 < progress.total || step >= progress.total)) {
    return step < progress.total;
  }
  const auto furthest = furthest_.find(progress.length_key);
  return furthest != furthest_.end() && furthest->second > step;
}

/// The third value of one trial is as far as the third of another only if they give equally many.
/// Complete trials must have shown that for each name in which this one differs from them.
bool CurveJudge::counts_are_comparable(const pb::Point& point) const {
  return value_counts_.size() == 1 &&
         std::ranges::all_of(point.values(), [this](const pb::Value& value) {
           const auto tried = tried_.find(value.name());
           return tried != tried_.end() &&
                  (tried->second.size() > 1 || tried->second.contains(value.json()));
         });
}

void CurveJudge::learn_from_complete(const pb::Trial& trial, const Progress& progress) {
  const std::string name = quote(tune_.metric(0).name());
  const Reading& reading = trial.readings(0);
  if (reading.steps_size() < 2) {
    note(
        fmt::format("{} comes for only one step or epoch, so there is nothing to compare before a "
                    "trial has finished training. Print it as training goes, or set the metric's "
                    "`file`{}",
                    name, reading.count() > 1 ? " or its `step`" : ""));
    return;
  }
  if (!progress.counted) {
    return;
  }
  value_counts_.insert(reading.count());
  for (const pb::Value& value : trial.point().values()) {
    if (std::set<std::string>& tried = tried_[value.name()]; tried.size() < 2) {
      tried.insert(value.json());
    }
  }
  note(fmt::format(
      "no step or epoch comes with {}{}. Print one, as in `epoch 3`, or name the metric's `step`",
      name,
      value_counts_.size() > 1 ? ", and trials give different numbers of values, so none is stopped"
                               : ", so none is stopped until complete trials have shown that they "
                                 "give equally many values"));
}

std::vector<std::uint64_t> CurveJudge::find_stops() {
  std::vector<std::uint64_t> stops;
  for (const auto& [trial, progress] : running_) {
    // What others have done since may allow that now.
    judge(trial, progress);
    if (best_tracker_[trial].due && trains_beyond(progress, progress.position)) {
      stops.push_back(trial);
    }
  }
  return stops;
}

std::optional<double> CurveJudge::value_when_due(std::uint64_t trial) const {
  if (!best_tracker_[trial].due) {
    return std::nullopt;
  }
  const double loss = curves_[trial].losses.back();
  return loss == diverged ? NAN : loss_of(tune_.metric(0), loss);
}

void CurveJudge::note(const std::string& reason) {
  if (noted_.insert(reason).second) {
    notes_.push_back("early stopping leaves trials alone: " + reason);
  }
}

std::vector<std::string> CurveJudge::take_notes() { return std::exchange(notes_, {}); }

}  // namespace troupe
