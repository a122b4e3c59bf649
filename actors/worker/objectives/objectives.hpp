#pragma once

#include "troupe/registry.hpp"

namespace troupe {

/// `sphere`, `rastrigin` and `rosenbrock`.
void register_test_functions(Registry& registry);
void register_cartpole(Registry& registry);
void register_python_objective(Registry& registry);
void register_gymnasium_objective(Registry& registry);
void register_command_objective(Registry& registry);

}  // namespace troupe
