#pragma once

#include <memory>

#include "actors/runtime/executor.hpp"
#include "actors/runtime/shared_parameters.hpp"
#include "troupe/registry.hpp"

namespace troupe {

class HostAccess;
class HostSite;

/// What a node gives each of its actors. A simulation supplies its own executors.
struct Services {
  caf::actor_system& system;
  const Registry& registry;
  Executors& executors;
  /// The node takes a peer for lost when it has been silent for so long.
  Duration link_timeout = {};
  SharedParameters shared_parameters = {};
  /// What this process offers to users' actors. It is set before a service or a worker starts.
  std::shared_ptr<HostSite> host_site = {};
  /// In a service's main process: the way to its actor host.
  std::weak_ptr<HostAccess> host = {};
};

}  // namespace troupe
