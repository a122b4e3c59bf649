#include "actors/coordinator/builtins.hpp"

#include "actors/pool/pool_manager.hpp"
#include "actors/trainer/optimizers/optimizers.hpp"
#include "actors/worker/objectives/objectives.hpp"
#include "actors/worker/worker.hpp"

namespace troupe {

Registry builtin_parts() {
  Registry registry;
  register_test_functions(registry);
  register_cartpole(registry);
  register_python_objective(registry);
  register_command_objective(registry);
  register_optimizers(registry);
  register_pool_managers(registry);
  register_worker(registry);
  return registry;
}

}  // namespace troupe
