#pragma once

#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

Tuner spawn_tuner(Services& services, pb::RunSpec spec);

}  // namespace troupe
