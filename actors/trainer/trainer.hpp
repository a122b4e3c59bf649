#pragma once

#include <string>

#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

struct TrainerSetup {
  pb::Run run;
  /// Without parameters, the objective chooses where to start.
  pb::Checkpoint checkpoint;
  Store store;
  /// Gets progress and notices, and last of all the run with its status and result.
  Watcher watcher;
};

/// What the trainer's workers need as `WorkerParams.training`.
std::string training_id(const pb::Run& run);

Trainer spawn_trainer(Services& services, TrainerSetup setup);

}  // namespace troupe
