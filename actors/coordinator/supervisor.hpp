#pragma once

#include <map>
#include <string>

#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

struct SupervisorSetup {
  pb::OpenedRun opened;
  pb::Submit request;
  /// The plugins' libraries, by their SHA-256.
  std::map<std::string, std::string> libraries;

  /// Gets progress and notices, and last of all the run, once its end is stored and its workers
  /// gone.
  Watcher watcher;
  Manager manager;
  Store store;
  Scheduler scheduler;
  /// Those of the coordinator's own node.
  Agent agent;
  Spawner spawner;
};

/// Sees one run through: starts its trainer or driver and its pool, and ends them.
Supervisor spawn_supervisor(Services& services, std::shared_ptr<SupervisorSetup> setup);

}  // namespace troupe
