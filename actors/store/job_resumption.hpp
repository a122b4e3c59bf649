#pragma once

// What becomes of a job's trials when it is submitted again.

#include "actors/base/files.hpp"
#include "messages/wire.pb.h"

namespace troupe {

using TrialRecords = google::protobuf::RepeatedPtrField<pb::TrialRecord>;

/// Whether starting over would throw any work away.
bool have_results(const TrialRecords& records);

/// Gives those that did not succeed another chance. A search keeps its failures, which are answers
/// too, unless it has nothing else. With `forget_trials` it chooses all of its trials again.
void renew_trials(TrialRecords& records, const pb::RunSpec& spec, bool forget_trials);

/// Has `run_best` choose its winner again and start from nothing. What it wrote is moved aside.
Result<> forget_best(TrialRecords& records, const Path& run_folder);

/// One Run.Status for each trial.
pb::JobResult summary_of(const TrialRecords& records, const pb::RunSpec& spec);

}  // namespace troupe
