#pragma once

#include <memory>

#include "actors/interfaces.hpp"
#include "actors/node/process_launcher.hpp"
#include "actors/runtime/promise.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

NodeAgent spawn_node_agent(Services& services, pb::NodeInfo node,
                           std::shared_ptr<ProcessLauncher> process_launcher);

// These two are for the node agent's own process.

/// Offers the node over a new link, and reports the assignments that it has. It finds out for
/// itself whether it shares the coordinator's folder.
void join_with(const NodeAgent& node_agent, Coordinator coordinator, Agent agent,
               NodeAddresses where, Answer<void> then);
/// Stops every assignment, with its grace period, and tells the coordinator if it can.
void retire(const NodeAgent& node_agent, Answer<void> then);

}  // namespace troupe
