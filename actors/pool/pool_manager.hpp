#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "actors/base/registry.hpp"

namespace troupe {

using WorkerId = std::uint64_t;

/// The places where a pool can put a worker.
class Places {
public:
  virtual ~Places() = default;

  /// Beside the trainer.
  virtual void put_in_this_process(WorkerId worker) = 0;
  /// In a process of its own on the coordinator's machine.
  virtual void put_in_child_process(WorkerId worker) = 0;
  /// In a process of its own on whichever node the scheduler leases, once there is one.
  virtual void put_on_leased_node(WorkerId worker) = 0;
};

/// Decides where a run's workers live. Spawning, watching and replacing them is the pool's work.
class PoolManager {
public:
  static constexpr std::string_view kind = "pool";

  virtual ~PoolManager() = default;

  /// Whether workers live on nodes that dial the coordinator. Those keep their own environment, and
  /// need the coordinator to listen.
  [[nodiscard]] virtual bool uses_other_nodes() const = 0;
  /// How many workers to run when the experiment does not say. Nothing means as many as get a
  /// place.
  [[nodiscard]] virtual std::optional<unsigned> default_workers(double cpus_each) const = 0;

  /// Called for each new worker, and again for each replacement.
  virtual void place(WorkerId worker, Places& places) = 0;
};

/// `threads`, `processes` and `cluster`.
void register_pool_managers(Registry& registry);

}  // namespace troupe
