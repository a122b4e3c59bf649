#pragma once

#include "troupe/registry.hpp"

namespace troupe {

/// Registers every built-in pool manager, including the three below.
void register_pool_managers(Registry& registry);

void register_ssh(Registry& registry);
void register_slurm(Registry& registry);
void register_kubernetes(Registry& registry);

}  // namespace troupe
