#include "apps/cli/builtins.hpp"

#include "actors/host/actor_host.hpp"
#include "actors/host/driver.hpp"
#include "actors/node/frameworks.hpp"
#include "actors/scheduler/autoscaler/pool_managers.hpp"
#include "actors/tasks/task_manager.hpp"
#include "actors/trainer/optimizers/optimizers.hpp"
#include "actors/trainer/schedules/schedules.hpp"
#include "actors/trainer/strategies/strategies.hpp"
#include "actors/trainer/trainer.hpp"
#include "actors/tuner/proposer.hpp"
#include "actors/worker/objectives/objectives.hpp"
#include "actors/worker/worker.hpp"
#include "apps/inlining/objective.hpp"

namespace troupe {

Registry builtin_parts() {
  Registry registry;
  register_test_functions(registry);
  register_cartpole(registry);
  register_python_objective(registry);
  register_gymnasium_objective(registry);
  register_command_objective(registry);
  register_inlining_objective(registry);
  register_gradient_strategy(registry);
  register_ars(registry);
  register_snes(registry);
  register_cma_es(registry);
  register_optimizers(registry);
  register_tuner_parts(registry);
  register_frameworks(registry);
  register_pool_managers(registry);
  register_deepspeed_schedules(registry);
  register_pytorch_schedules(registry);
  register_python_schedule(registry);
  register_actor_schedule(registry);

  register_actor_host(registry);
  register_driver(registry);
  register_task_manager(registry);
  register_trainer(registry);
  register_worker(registry);
  return registry;
}

}  // namespace troupe
