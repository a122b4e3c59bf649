#pragma once

#include <map>
#include <string>

#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

/// `libraries` are the run's plugins, by their SHA-256. `watcher` gets the autoscaler's notices,
/// which include a fatal one if the run cannot go on.
Autoscaler spawn_autoscaler(Services& services, const pb::Run& run, const pb::Listening& listening,
                            const std::map<std::string, std::string>& libraries,
                            Scheduler scheduler, Watcher watcher);

}  // namespace troupe
