#pragma once

#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

/// Takes the coordinator's place for a training that is a trial of a search. The trial's job
/// already has all that its workers need, so this only shares out `node` among them. They are
/// threads, unless they have devices, which only a process can be confined to.
///
/// `store` is in the trial's output folder. `watcher` gets the run once its end is stored there.
ServiceManager spawn_trial_host(Services& services, pb::ProcessSetup main, pb::NodeInfo node,
                                Store store, Watcher watcher);

}  // namespace troupe
