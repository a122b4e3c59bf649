#pragma once

#include "actors/base/files.hpp"
#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

struct JobManagerSetup {
  double lease_seconds;
  std::uint64_t first_token;
  /// The store's.
  Path folder;
  Scheduler scheduler;
  Store store;
  ArtifactStore artifacts;
  /// Gets progress and notices, and each run once its end is stored.
  Watcher watcher;
  std::function<Tuner(const pb::Run&)> spawn_tuner;
  /// Starts a service in this process, and connects it to the coordinator.
  std::function<Result<Service>(pb::ProcessSetup)> host_service;
};

JobManager spawn_job_manager(Services& services, JobManagerSetup setup);

}  // namespace troupe
