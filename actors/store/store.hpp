#pragma once

#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"
#include "actors/store/run_store.hpp"

namespace troupe {

Store spawn_store(Services& services, std::shared_ptr<RunStore> runs);

}  // namespace troupe
