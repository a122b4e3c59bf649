#pragma once

// What a standing coordinator does for its runs, and an embedded run's command must do itself.

#include "apps/node/commands.hpp"

namespace troupe {

/// Its `after` names runs in ./troupe-runs.
Result<> wait_for_predecessors(Process& process, const pb::Experiment& experiment, bool only_check);

/// Runs the same command in the background, and returns once that has stored the run.
Result<int> detach_embedded(Process& process, const RunOptions& options, const pb::RunSpec& spec,
                            const Path& folder);

}  // namespace troupe
