#pragma once

#include <functional>
#include <memory>

#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"
#include "actors/store/run_store.hpp"

namespace troupe {

struct CoordinatorSetup {
  std::shared_ptr<RunStore> runs;
  /// The store's.
  Path folder;
  /// Starts the trainer of an embedded run in this process.
  std::function<Result<Service>(pb::ProcessSetup)> host_service;
  double lease_seconds = 60;
  std::uint64_t first_token = 0;
};

/// Other machines' nodes, and standing runs, wait until it has had `Open`.
Coordinator spawn_coordinator(Services& services, const CoordinatorSetup& setup);

}  // namespace troupe
