#pragma once

#include <memory>

#include "actors/interfaces.hpp"
#include "actors/runtime/promise.hpp"
#include "actors/runtime/services.hpp"
#include "actors/worker/node/workshop.hpp"

namespace troupe {

Runner spawn_runner(Services& services, pb::NodeInfo node, std::shared_ptr<Workshop> workshop);

// These two are for the runner's own process.

/// Offers the node over a new link, and reports the tasks that it has. It finds out for itself
/// whether it shares the coordinator's folder.
void join_with(const Runner& runner, Coordinator coordinator, Agent agent, Whereabouts where,
               Answer<void> then);
/// Stops every task, with its grace period, and tells the coordinator if it can.
void retire(const Runner& runner, Answer<void> then);

}  // namespace troupe
