#pragma once

// A run's metrics, thinned for a chart. Each is a list of {name, trial, steps, values}.

#include <set>

#include "apps/dashboard/run_file.hpp"
#include "apps/reports/console.hpp"

namespace troupe {

/// Of a training run, or of a job that is no trial. It costs the same however long the run is.
Result<Json> series_of_run(const ArtifactCalls& artifacts, const pb::Run& run);

/// The learning curves of these trials, from their latest attempts.
Result<Json> series_of_trials(const ArtifactCalls& artifacts, const pb::Run& run,
                              const std::set<std::string, std::less<>>& trials);

}  // namespace troupe
