#include "actors/job/scoring.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

/// Paddle's: the last of a few; else the mean from the tenth on, or of the last ten.
double settled_value(const pb::Reading& reading) {
  const auto count =
      static_cast<std::ptrdiff_t>(std::clamp<std::uint64_t>(reading.count(), 10, 19) - 9);
  const double sum = std::accumulate(reading.recent().end() - count, reading.recent().end(), 0.0);
  return sum / static_cast<double>(count);
}

double value_of(const pb::Reading& reading, const pb::Metric& metric) {
  const double last = *reading.recent().rbegin();
  // A run that has diverged is no good, however well it did before.
  if (!std::isfinite(last) || metric.take() == pb::Metric::LAST) {
    return last;
  }
  if (metric.take() == pb::Metric::SETTLED) {
    return settled_value(reading);
  }
  return metric.take() == pb::Metric::BEST ? reading.best()
                                           : reading.sum() / static_cast<double>(reading.count());
}

std::string explain_absence(const pb::Metric& metric, const pb::Reading& reading) {
  if (reading.skipped() > 0) {
    return fmt::format("it gave {} of {}, all within the warm-up",
                       count_of(reading.skipped(), "value"), quote(metric.name()));
  }
  return fmt::format("rank {} gave no value of {}; {}", metric.rank(), quote(metric.name()),
                     reading.hint().empty() ? "it printed no metric at all, such as `loss: 0.31`"
                                            : reading.hint());
}

/// How many points of the curve can no longer change.
int final_points(const pb::Reading& reading) {
  const bool open = reading.provisional() && !reading.steps().empty() &&
                    *reading.steps().rbegin() >= reading.position();
  return reading.steps_size() - (open ? 1 : 0);
}

}  // namespace

bool take_readings(const Metrics& metrics, int first, const Attempt& attempt, Readings& readings,
                   const KeepValue& keep) {
  bool news = false;
  for (const auto& [node, assignment] : attempt.assignments()) {
    for (const pb::RankState& rank : assignment.ranks()) {
      for (int i = 0; i < std::min(metrics.size(), rank.readings_size() - first); ++i) {
        pb::Reading& known = i < readings.size() ? readings[i] : *readings.Add();
        const pb::Reading& read = rank.readings(first + i);
        // The other ranks leave it empty.
        if (read.ByteSizeLong() == 0 || read.SerializeAsString() == known.SerializeAsString()) {
          continue;
        }
        // Reports reach the run's files by themselves, and whole.
        const int end = read.reported() ? 0 : final_points(read);
        for (int at = final_points(known) > end ? 0 : final_points(known); at < end; ++at) {
          keep(metrics[i].name(), read.steps(at), read.values(at));
        }
        news = true;
        known = read;
      }
    }
  }
  return news;
}

void keep_ends(const Metrics& metrics, const Readings& readings, const KeepValue& keep) {
  for (int i = 0; i < std::min(metrics.size(), readings.size()); ++i) {
    if (const pb::Reading& read = readings[i];
        !read.reported() && read.count() > 0 &&
        (final_points(read) == 0 || read.last_step() > read.steps(final_points(read) - 1))) {
      keep(metrics[i].name(), read.last_step(), *read.recent().rbegin());
    }
  }
}

void renew_readings(const Metrics& metrics, Readings& readings) {
  for (int i = 0; i < std::min(metrics.size(), readings.size()); ++i) {
    pb::Reading& reading = readings[i];
    // The node sees from the first step whether the trial resumes, and joins the curves if it does.
    // Without steps that cannot be told.
    if (!reading.refusal().empty()) {
      reading.Clear();
    } else if (metrics[i].attempts() == pb::Metric::LATEST &&
               reading.axis() == pb::Reading::COUNT) {
      reading.clear_count();
      reading.clear_skipped();
    }
    reading.clear_hint();
  }
}

std::string score(pb::Trial& trial, const pb::Tune& tune, bool stopped) {
  for (int i = 0; i < std::min(tune.metric_size(), trial.readings_size()); ++i) {
    if (const std::string& refusal = trial.readings(i).refusal(); !refusal.empty()) {
      trial.set_shared_model(trial.readings(i).shared_model());
      return trial.shared_model()
                 ? refusal
                 : fmt::format("{} cannot be read: {}", quote(tune.metric(i).name()), refusal);
    }
  }
  for (int i = 0; i < tune.metric_size(); ++i) {
    const pb::Metric& metric = tune.metric(i);
    const pb::Reading& reading =
        i < trial.readings_size() ? trial.readings(i) : pb::Reading::default_instance();
    const double value = reading.count() > 0 ? value_of(reading, metric) : NAN;
    if (stopped && i > 0 && reading.count() == 0) {
      break;
    }
    if (!std::isfinite(value)) {
      trial.clear_values();
      return reading.count() > 0 ? fmt::format("its {} was {}", metric.name(), value)
                                 : explain_absence(metric, reading);
    }
    trial.add_values(value);
  }
  return "";
}

std::string finish_stage(pb::Trial& trial, const pb::Tune& tune, std::uint32_t attempt,
                         double seconds) {
  const std::string& name = tune.budget().name();
  // Only for epochs is it known that the log counts what the budget does.
  if (const pb::Reading& read = trial.readings(0); read.axis() == pb::Reading::EPOCH &&
                                                   contains(lower_case(name), "epoch") &&
                                                   read.last_step() > std::ceil(trial.budget())) {
    trial.clear_values();
    trial.mutable_readings(0)->set_refusal(
        fmt::format("it did not keep to its budget: {{{}}} was {}, and it trained to epoch {}. "
                    "That is the total to have trained, and not how much more",
                    name, trial.budget(), read.last_step()));
    return read.refusal();
  }
  for (int i = 0; i < tune.metric_size() && !trial.stages().empty(); ++i) {
    if (const pb::Metric& metric = tune.metric(i); metric.take() == pb::Metric::BEST) {
      const auto [less, more] = std::minmax({trial.values(i), trial.stages().rbegin()->values(i)});
      trial.set_values(i, metric.goal() == pb::Metric::MAXIMIZE ? more : less);
    }
  }
  pb::Stage& stage = *trial.add_stages();
  stage.set_budget(trial.budget());
  *stage.mutable_values() = trial.values();
  stage.set_seconds(seconds);
  if (trial.has_origin()) {
    *stage.mutable_origin() = trial.origin();
  }
  trial.set_attempt(attempt);
  return "";
}

std::string record_figures(pb::TrialRecord& record, const pb::Experiment& experiment,
                           const Attempt& attempt) {
  auto& recorded = *record.mutable_recorded();
  recorded.clear();
  if (const pb::RankState* leader = attempt.leader()) {
    recorded = leader->metrics();
  }
  for (const pb::Metric& metric : experiment.tune().metric()) {
    recorded.erase(metric.name());
  }
  std::string trouble;
  for (int i = 0; i < experiment.metrics_size(); ++i) {
    const pb::Metric& metric = experiment.metrics(i);
    const pb::Reading& reading =
        i < record.readings_size() ? record.readings(i) : pb::Reading::default_instance();
    if (reading.count() > 0 && reading.refusal().empty()) {
      recorded[metric.name()] = value_of(reading, metric);
    } else if (trouble.empty()) {
      trouble = fmt::format(
          "{} is not recorded: {}", quote(metric.name()),
          reading.refusal().empty() ? explain_absence(metric, reading) : reading.refusal());
    }
  }
  return trouble;
}

}  // namespace troupe
