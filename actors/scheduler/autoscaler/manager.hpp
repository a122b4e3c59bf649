#pragma once

#include "troupe/registry.hpp"

namespace troupe {

/// The Manager that runs a PoolManager, and keeps the nodes that it starts. Its params are
/// `pb::ManagerParams`.
inline constexpr const char* manager_type = "troupe.pool_manager";

void register_manager(Registry& registry);

/// `threads`, `processes` and `cluster`.
void register_pool_managers(Registry& registry);

}  // namespace troupe
