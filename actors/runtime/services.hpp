#pragma once

#include "actors/runtime/executor.hpp"
#include "actors/runtime/shared_parameters.hpp"
#include "troupe/registry.hpp"

namespace troupe {

/// What a node gives each of its actors. A simulation supplies its own executors.
struct Services {
  caf::actor_system& system;
  const Registry& registry;
  Executors& executors;
  /// The node takes a peer for lost when it has been silent for so long.
  Duration link_timeout = {};
  SharedParameters shared_parameters = {};
};

}  // namespace troupe
