#pragma once

// What becomes of the metrics that nodes read: a trial's values, recorded figures, and the rows of
// the run's metric files.

#include <functional>
#include <optional>
#include <string>

#include "actors/job/attempt.hpp"

namespace troupe {

using Metrics = google::protobuf::RepeatedPtrField<pb::Metric>;
using Readings = google::protobuf::RepeatedPtrField<pb::Reading>;
/// Takes one row for the metric files. A final value has no step.
using KeepValue =
    std::function<void(const std::string& name, std::optional<double> step, double value)>;

/// Brings `readings` up to what the nodes have read of `metrics`, which begin at `first` among the
/// assignment's. `keep` gets the new points of their curves. Returns whether there was any news.
bool take_readings(const Metrics& metrics, int first, const Attempt& attempt, Readings& readings,
                   const KeepValue& keep);
/// Gives `keep` each curve's last point, if thinning has left that out.
void keep_ends(const Metrics& metrics, const Readings& readings, const KeepValue& keep);
/// Clears what does not carry over into a further attempt.
void renew_readings(const Metrics& metrics, Readings& readings);

/// Fills in the trial's values. Returns why it has none, or "". One that was `stopped` early needs
/// only the first.
std::string score(pb::Trial& trial, const pb::Tune& tune, bool stopped);
/// Adds the stage that a trial with a budget has just been scored for. Returns why the command
/// cannot have kept to that budget, or "".
std::string finish_stage(pb::Trial& trial, const pb::Tune& tune, std::uint32_t attempt,
                         double seconds);

/// Fills in `record.recorded` from its readings, and from what the job has reported beyond the
/// metrics of `tune`. Returns why one of the experiment's `metrics` has no value, or "".
std::string record_figures(pb::TrialRecord& record, const pb::Experiment& experiment,
                           const Attempt& attempt);

}  // namespace troupe
