#pragma once

// An autoscaler calls its run's pool manager through messages, so that the manager can live in this
// process or in a helper.

#include <functional>
#include <string_view>

#include "messages/wire.pb.h"
#include "troupe/registry.hpp"

namespace troupe {

inline constexpr std::string_view pool_manager_role = "pool-manager";

/// Call it from one thread; it blocks. The first call makes the manager, and the end of the last
/// copy ends the manager and its commands.
using PoolCalls = std::function<Result<pb::PoolNews>(const pb::PoolCall&)>;

PoolCalls calls_here(const Registry& registry, pb::PoolManagerSetup setup);
/// The helper runs under a keeper, and loads `setup.plugins`.
PoolCalls calls_in_helper(pb::PoolManagerSetup setup);
/// The main function of that helper.
Result<int> run_pool_manager(Registry& registry);

}  // namespace troupe
