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

}  // namespace

bool take_readings(pb::Trial& trial, const Attempt& attempt) {
  bool news = false;
  for (const auto& [node, assignment] : attempt.assignments()) {
    for (const pb::RankState& rank : assignment.ranks()) {
      trial.set_out_of_memory(trial.out_of_memory() || rank.out_of_memory());
      for (int i = 0; i < rank.readings_size(); ++i) {
        pb::Reading& known =
            i < trial.readings_size() ? *trial.mutable_readings(i) : *trial.add_readings();
        // The other ranks leave it empty.
        if (const pb::Reading& read = rank.readings(i);
            read.ByteSizeLong() > 0 && read.SerializeAsString() != known.SerializeAsString()) {
          news = true;
          known = read;
        }
      }
    }
  }
  return news;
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

}  // namespace troupe
