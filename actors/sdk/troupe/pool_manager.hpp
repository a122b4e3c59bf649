#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/error.hpp"

namespace troupe {

enum class Place : std::uint8_t {
  /// Beside the run's trainer or driver.
  this_process,
  /// In a process of its own on the coordinator's machine.
  child_process,
  /// In a process of its own on whichever node the scheduler leases, once there is one.
  leased_node,
};

/// Lets a pool manager add a node for the worker that it is placing.
class NodeStarter {
public:
  virtual ~NodeStarter() = default;

  /// `troupe worker` with the flags that join this coordinator, and the CPUs for one worker.
  [[nodiscard]] virtual std::vector<std::string> join_command() const = 0;
  /// Runs a command on the coordinator's machine until the run ends. It
  /// should stay in the foreground for as long as its node lives.
  virtual Result<> start(const std::vector<std::string>& command) = 0;
};

/// Decides where a run's workers live, and starts the nodes for them. Spawning, watching and
/// replacing workers is the pool's work. All calls come from one thread, and may block.
class PoolManager {
public:
  static constexpr std::string_view kind = "pool";

  virtual ~PoolManager() = default;

  /// Whether workers live on nodes that dial the coordinator. Those keep their own environment, and
  /// need the coordinator to listen.
  [[nodiscard]] virtual bool uses_other_nodes() const = 0;
  /// How many workers to run when the experiment does not say. Nothing means as many as get a
  /// place.
  [[nodiscard]] virtual std::optional<unsigned> default_workers(double /*cpus_each*/) const {
    return 1;
  }

  /// Called for each slot, counted from 0, and again whenever its worker must be replaced, unless
  /// the node that it started is still running. Also called when that node ends.
  virtual Result<Place> place(unsigned slot, NodeStarter& nodes) = 0;
};

}  // namespace troupe
