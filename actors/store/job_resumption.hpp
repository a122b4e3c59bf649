#pragma once

// What becomes of a job's units when it is submitted again.

#include "actors/base/files.hpp"
#include "messages/wire.pb.h"

namespace troupe {

using Units = google::protobuf::RepeatedPtrField<pb::Unit>;

/// Whether starting over would throw any work away.
bool have_results(const Units& units);

/// Gives those that did not succeed another chance. A search keeps its failures, which are answers
/// too, unless it has nothing else. With `forget_trials` it chooses all of its trials again.
void renew_units(Units& units, const pb::RunSpec& spec, bool forget_trials);

/// Has `run_best` choose its winner again and start from nothing. What it wrote is moved aside.
Result<> forget_best(Units& units, const Path& run_folder);

/// One Run.Status for each unit.
pb::JobResult summary_of(const Units& units, const pb::RunSpec& spec);

}  // namespace troupe
