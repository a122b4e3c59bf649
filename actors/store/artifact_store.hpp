#pragma once

#include "actors/base/files.hpp"
#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

/// `folder` is the store's. The artifact store has its own thread, so that bulk never delays a
/// commit.
ArtifactStore spawn_artifact_store(Services& services, Path folder);

}  // namespace troupe
