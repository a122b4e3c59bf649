#include "actors/scheduler/autoscaler/pool_managers.hpp"

#include <algorithm>

#include "actors/base/machine.hpp"
#include "troupe/pool_manager.hpp"

namespace troupe {
namespace {

template <Place where>
class LocalManager final : public PoolManager {
public:
  [[nodiscard]] bool uses_other_nodes() const override { return false; }

  [[nodiscard]] std::optional<unsigned> default_workers(double cpus_each) const override {
    return std::max(1U, static_cast<unsigned>(usable_cpus() / cpus_each));
  }

  Result<Place> place(unsigned /*slot*/, NodeStarter& /*nodes*/) override { return where; }
};

class ClusterManager final : public PoolManager {
public:
  [[nodiscard]] PoolTraits pool_traits() const override { return {PoolTraits::Nodes::shared}; }
  [[nodiscard]] std::optional<unsigned> default_workers(double /*cpus_each*/) const override {
    return std::nullopt;
  }
};

}  // namespace

void register_pool_managers(Registry& registry) {
  registry.add<PoolManager, NoParams, LocalManager<Place::this_process>>("threads");
  registry.add<PoolManager, NoParams, LocalManager<Place::child_process>>("processes");
  registry.add<PoolManager, NoParams, ClusterManager>("cluster");
  register_ssh(registry);
  register_slurm(registry);
  register_kubernetes(registry);
}

}  // namespace troupe
