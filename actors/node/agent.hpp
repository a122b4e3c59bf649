#pragma once

#include "actors/interfaces.hpp"
#include "actors/process/launcher.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

/// When the agent ends, it asks its processes to end too.
Agent spawn_agent(Services& services, std::shared_ptr<Launcher> launcher);

}  // namespace troupe
