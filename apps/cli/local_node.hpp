#pragma once

// A standing coordinator's own machine is a node too, which runs local pools, trainers and drivers.
// That node has a process of its own, so that they outlive a coordinator that is killed.

#include <string_view>

#include "apps/cli/process.hpp"

namespace troupe {

inline constexpr std::string_view local_node_role = "local-node";

/// Starts that process for the coordinator in `folder` whenever none is running. It is ended when
/// this process exits in an orderly way.
void keep_local_node(Process& process, const Path& folder);

/// The main function of that process.
Result<int> run_local_node(Process& process, const Path& folder);

}  // namespace troupe
