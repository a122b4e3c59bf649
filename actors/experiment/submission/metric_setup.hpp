#pragma once

#include "messages/state.pb.h"
#include "troupe/error.hpp"

namespace troupe {

/// Gives each metric without a goal the one that its name implies, or else `otherwise`.
void imply_goals(pb::RunSpec& spec, pb::Metric::Goal otherwise);

/// Checks the metrics of a search. That includes that no trial could read another's file.
Result<> check_metrics(const pb::RunSpec& spec);

/// The same two, for the experiment's own `metrics`.
Result<> complete_recorded_metrics(pb::RunSpec& spec);

}  // namespace troupe
