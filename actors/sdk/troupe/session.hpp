// Using actors from a program that has its own `main`.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "troupe/actor_pool.hpp"

namespace troupe {

/// Runs actors on threads of this process, for scripts and tests. `add_parts` registers their
/// types. The actors end with the pool.
std::unique_ptr<ActorPool> local(const std::function<void(Registry&)>& add_parts);

struct ConnectOptions {
  /// The name of a run that is going on, such as a detached actor's, to join it. By default the
  /// program gets a run of its own, with these plugins and this many workers, until the pool is
  /// gone.
  std::string run = {};
  std::vector<Path> plugins = {};
  unsigned workers = 1;
  /// HOST:PORT, and the path of the cluster's key. They default as for the `troupe` command: to
  /// TROUPE_COORDINATOR and TROUPE_KEY_FILE, and then to the coordinator on this machine.
  std::string coordinator = {};
  std::string key_file = {};
};

/// Uses the cluster of a standing coordinator. The actors that the pool has spawned end with it.
Result<std::unique_ptr<ActorPool>> connect(const ConnectOptions& options = {});

}  // namespace troupe
