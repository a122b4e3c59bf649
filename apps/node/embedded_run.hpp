#pragma once

// What a standing coordinator does for its runs, and an embedded run's command must do itself.

#include "apps/node/commands.hpp"

namespace troupe {

/// Its `after` names runs in ./troupe-runs. This notes which those are now.
Result<> find_predecessors(Process& process, pb::RunSpec& spec);
/// Whether all of them have succeeded. Fails if one will not.
Result<bool> predecessors_done(Process& process, const pb::RunSpec& spec);

/// Runs the same command in the background, and returns once that has stored the run.
Result<int> detach_embedded(Process& process, const RunOptions& options, const pb::RunSpec& spec,
                            const Path& folder);

}  // namespace troupe
