#pragma once

#include "actors/base/files.hpp"
#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

/// `folder` is the store's. The depot has its own thread, so that bulk never delays a commit.
Depot spawn_depot(Services& services, Path folder);

}  // namespace troupe
