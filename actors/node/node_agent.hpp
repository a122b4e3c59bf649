#pragma once

#include <memory>

#include "actors/interfaces.hpp"
#include "actors/node/process_launcher.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

NodeAgent spawn_node_agent(Services& services, pb::NodeInfo node,
                           std::shared_ptr<ProcessLauncher> process_launcher);

}  // namespace troupe
