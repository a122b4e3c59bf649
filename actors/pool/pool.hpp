#pragma once

#include <memory>

#include "actors/interfaces.hpp"
#include "actors/pool/pool_manager.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

struct PoolSetup {
  /// The run and attempt that this pool serves.
  pb::Ticket ticket;
  pb::Pool settings;
  /// More workers than this would have nothing to do.
  unsigned most_useful;
  std::shared_ptr<PoolManager> manager;
  /// What to spawn for each worker. It must be a PoolMember.
  pb::Spawn member;

  PoolUser user;
  Watcher watcher;
  Scheduler scheduler;
  /// Those of the pool's own node.
  Agent agent;
  Spawner spawner;
};

Pool spawn_pool(Services& services, PoolSetup setup);

}  // namespace troupe
