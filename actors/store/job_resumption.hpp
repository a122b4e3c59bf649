#pragma once

// What becomes of a job's trials when it is submitted again.

#include "actors/base/files.hpp"
#include "messages/wire.pb.h"

namespace troupe {

bool is_done(const pb::TrialRecord& record);
/// Whether starting over would throw any of its work away.
bool has_results(const pb::TrialRecord& record);

/// Gives a trial that did not succeed another chance. A search keeps its failures, which are
/// answers too, as long as `any_done`. With `forget_trial` the search chooses the trial again.
void renew_trial(pb::TrialRecord& record, const pb::RunSpec& spec, bool any_done,
                 bool forget_trial);

/// Gives the job of `run_best` another chance. Unless the winner stands, it sets that job's files
/// aside, and the search chooses a winner again.
Result<> renew_best(pb::TrialRecord& best, const Path& run_folder, bool winner_stands);

/// Counts a row into what the job manager starts from, and keeps the row only if that needs it.
void take_up_trial(pb::TrialRecord record, const pb::RunSpec& spec, pb::OpenedRun& opened);

}  // namespace troupe
