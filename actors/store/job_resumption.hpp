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

/// Gives the job of `run_best` another chance. Unless the winner stands, it sets that job's files
/// aside, and the search chooses a winner again.
Result<> renew_best(pb::TrialRecord& best, const Path& run_folder, bool winner_stands);

/// One Run.Status for each trial.
pb::JobResult summary_of(const TrialRecords& records, const pb::RunSpec& spec);

}  // namespace troupe
