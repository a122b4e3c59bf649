#pragma once

#include <memory>

#include "actors/interfaces.hpp"
#include "actors/runtime/process/launcher.hpp"
#include "actors/runtime/services.hpp"
#include "actors/store/run_store.hpp"

namespace troupe {

/// Starts the coordinator with its store, scheduler, spawner and agent, which end when it does.
/// `launcher` starts the worker processes of local pools.
Coordinator spawn_coordinator(Services& services, std::shared_ptr<RunStore> runs,
                              std::shared_ptr<Launcher> launcher);

}  // namespace troupe
