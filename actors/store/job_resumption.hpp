#pragma once

// What becomes of a job's trials when it is submitted, for the first time or again.

#include "actors/store/catalog.hpp"
#include "troupe/registry.hpp"

namespace troupe {

/// What the store is to write as it opens a job, beside the rows of `OpenedRun.records`.
struct RecoveredJob {
  std::vector<pb::TrialRecord> rows;
  /// The trials that a search has beyond those of its own present space.
  std::uint64_t extra_trials = 0;
};

/// Takes up the trials of `opened.admission.run`, which is stored in `run_folder`, or refuses to. A
/// new submission gives those that did not succeed another chance.
Result<RecoveredJob> recover_job(Catalog& catalog, const Path& run_folder,
                                 const pb::OpenRun& request, const Registry& registry,
                                 pb::OpenedRun& opened);

/// For a new version, which has only the trials of `tune.from`.
Result<RecoveredJob> begin_job(const pb::OpenRun& request, pb::OpenedRun& opened);

}  // namespace troupe
