#pragma once

#include <functional>
#include <memory>
#include <string>

#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"
#include "troupe/actor_pool.hpp"

namespace troupe {

/// A run's pool as users' code sees it, and the actor behind that.
struct PoolAccess {
  /// Must hear of every worker. Once it has ended, every call to `pool` fails.
  PoolUser user;
  std::shared_ptr<ActorPool> pool;
};

/// `checkpoint` runs on the thread that calls `ActorPool::checkpoint`.
PoolAccess open_pool(Services& services, std::function<Result<>()> checkpoint);

}  // namespace troupe
