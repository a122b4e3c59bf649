#pragma once

#include "apps/cli/launch/plan.hpp"
#include "apps/cli/process.hpp"

namespace troupe {

/// For a launcher that does not own the endpoint: lends this host to the one that does, until the
/// job ends. `wanted` is the job as this launcher's flags have it.
Result<int> join_launch(Process& process, CoordinatorClient& client, WorkerNode& node,
                        const LaunchPlan& plan, const LaunchEndpoint& rendezvous,
                        const pb::RunSpec& wanted, const Path& key_file);

}  // namespace troupe
