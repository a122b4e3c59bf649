#pragma once

#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

Scheduler spawn_scheduler(Services& services);

}  // namespace troupe
