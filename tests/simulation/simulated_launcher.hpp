#pragma once

#include "actors/node/process_launcher.hpp"
#include "tests/simulation/referee.hpp"
#include "tests/simulation/world/world.hpp"

namespace troupe::simulation {

using StartProcess = std::function<Machine&(const pb::ProcessSetup&)>;

/// What is wrong with a node's machine. It outlasts the node's incarnations.
struct Ailments {
  Instant disk_full_until;
  Instant short_of_descriptors_until;
  /// Keepers are suspended again and again until then, and so do everything late.
  Instant keepers_frozen_until;
  /// Kills every keeper of the present incarnation.
  std::function<void()> kill_keepers = [] {};
};

/// What a simulated node needs of the world around it.
struct Surroundings {
  World& world;
  Machine& node;
  Referee& referee;
  Ailments& ailments;
  /// The coordinator's, and whether that takes writes now.
  Path folder;
  std::function<bool()> store_works;
  StartProcess start_process;
};

/// The keepers and programs of one incarnation of a node. Like real ones, they die with the node's
/// process, but go on while it is frozen, until the lease ends.
///
/// An assignment has one program, which prints a falling loss for some seconds; or else it is a
/// process of a service, which `start_process` makes. The program `killer` brings its node down.
std::shared_ptr<ProcessLauncher> simulate_process_launcher(Surroundings surroundings,
                                                           std::string incarnation);

}  // namespace troupe::simulation
