#pragma once

// Notes the files that may decide a run's results, so that a later submission can tell what
// changed.

#include <string>
#include <vector>

#include "actors/coordinator/submission.hpp"

namespace troupe {

/// The source beside the experiment, what its commands name, its corpus, and `snapshot` if it has
/// `files`. The run will live in `state_folder`.
pb::Inputs find_inputs(const pb::RunSpec& spec, const Snapshot* snapshot, const Path& state_folder,
                       const Registry& registry);

/// The code and configuration in the run's working folder that is no longer as it was submitted.
std::vector<std::string> edited_since_submission(const pb::RunSpec& spec);

}  // namespace troupe
