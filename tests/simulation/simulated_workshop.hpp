#pragma once

#include "actors/worker/node/workshop.hpp"
#include "tests/simulation/referee.hpp"
#include "tests/simulation/world.hpp"

namespace troupe::simulation {

/// The keepers and programs of one incarnation of a node. Like real ones, they die with the node's
/// process, but go on while it is frozen, until the lease ends.
///
/// A task has one program, which prints a falling loss for some seconds.
std::shared_ptr<Workshop> simulate_workshop(World& world, Machine& node, Referee& referee,
                                            std::string incarnation, Path folder);

}  // namespace troupe::simulation
