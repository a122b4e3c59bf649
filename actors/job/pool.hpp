#pragma once

#include "actors/interfaces.hpp"
#include "actors/job/worker_leases.hpp"

#include "actors/runtime/services.hpp"

namespace troupe {

struct PoolSetup {
  /// How to start each worker's process, less the worker's number.
  pb::StartProcess process;
  pb::Pool settings;
  pb::Requester requester;
  /// More workers than this would have nothing to do.
  unsigned most_useful;

  /// What to spawn for each worker. It must be a PoolMember.
  pb::Spawn member;
  /// Whether its params are WorkerParams, to which each worker's own are added.
  bool member_is_worker = false;

  Manager manager;
  PoolUser user;
  /// Serves the plugins.
  BlobSource libraries;
  Watcher watcher;
  Scheduler scheduler;
  /// Of the coordinator's machine.
  Agent agent;
  /// Of the user's process.
  Spawner spawner;
};

Pool spawn_pool(Services& services, PoolSetup setup);

}  // namespace troupe
