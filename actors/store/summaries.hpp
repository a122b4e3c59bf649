#pragma once

// Each run has three files in its folder that repeat what the database says of it. An embedded run
// locks its database, so other commands read these. A damaged database is rebuilt from them.
//
//   summary  its brief record, which an embedded run replaces several times a second
//   record   its whole record, as of when it last began or ended
//   trials   its rows, each after its length; a row that changes is appended again
//
// The database has the truth, so these need not survive a power cut. Release 0.1.0 wrote only
// `summary`, with the whole record and all trials in it.

#include <vector>

#include "actors/base/files.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/trial_rows.hpp"
#include "messages/wire.pb.h"

namespace troupe {

/// Other commands keep reading the rows of an embedded sweep or search, which therefore hold only
/// what reports need.
inline bool publishes_whole_rows(const pb::RunSpec& spec) {
  return !is_embedded(spec) || !spec.experiment().has_tune();
}

/// Writes all three files anew. `pages` has the run's rows; without it, `trials` stays as it is.
Result<> publish_run(const Path& folder, const pb::Run& run, const TrialPages& pages);
Result<> write_summary(const Path& folder, const pb::Run& brief);
/// If the disk is full, readers miss these rows until the run is next published.
void append_trials(const Path& folder, const pb::SaveTrials::Changes& changes, bool whole);

/// `file` is a `summary` or a `record`.
Result<pb::Run> read_record_file(const Path& file);
/// The brief records of a store's embedded runs, from the latest back. If nobody holds the store,
/// none is still going.
std::vector<pb::Run> read_summaries(const Path& store);
/// Gives one of those what a brief record leaves out.
Result<pb::Run> read_whole_record(pb::Run brief);
Result<pb::TrialPage> read_trials(const Path& folder, const pb::ListTrials& request);

}  // namespace troupe
