#pragma once

#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

/// `watcher` gets its notices, and through them the reason that a run cannot go on.
Autoscaler spawn_autoscaler(Services& services, Scheduler scheduler, Watcher watcher);

}  // namespace troupe
