#pragma once

#include "actors/node/process_launcher.hpp"
#include "tests/simulation/referee.hpp"
#include "tests/simulation/world/world.hpp"

namespace troupe::simulation {

using StartProcess = std::function<Machine&(const pb::ProcessSetup&)>;

/// The keepers and programs of one incarnation of a node. Like real ones, they die with the node's
/// process, but go on while it is frozen, until the lease ends.
///
/// An assignment has one program, which prints a falling loss for some seconds; or else it is a
/// process of a service, which `start_process` makes.
std::shared_ptr<ProcessLauncher> simulate_process_launcher(World& world, Machine& node,
                                                           Referee& referee,
                                                           std::string incarnation, Path folder,
                                                           StartProcess start_process);

}  // namespace troupe::simulation
