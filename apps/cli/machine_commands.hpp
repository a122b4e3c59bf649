#pragma once

// What `troupe run` does for the pools that ask other systems for machines.

#include "apps/cli/commands.hpp"

namespace troupe {

/// Where an embedded coordinator listens for such a pool: on the port that it had before, if any.
Result<Endpoint> open_node_group_port(CoordinatorServer& server, const EndpointOptions& endpoint,
                                      const RunOptions& options, const pb::RunSpec& spec,
                                      const Path& folder);

/// For --dry-run: the commands, the script or the manifests.
Result<std::string> describe_machines(const Registry& registry, const EndpointOptions& endpoint,
                                      const RunOptions& options, pb::RunSpec spec,
                                      const Path& folder);

/// For --batch: submits this same command to the pool's queue.
Result<int> submit_as_batch(Process& process, const RunOptions& options, const pb::RunSpec& spec,
                            const Path& folder);

}  // namespace troupe
