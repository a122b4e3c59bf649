#include <algorithm>

#include "actors/base/machine.hpp"
#include "actors/scheduler/autoscaler/manager.hpp"
#include "messages/pools.pb.h"
#include "troupe/pool_manager.hpp"

namespace troupe {
namespace {

class LocalManager : public PoolManager {
public:
  [[nodiscard]] bool uses_other_nodes() const override { return false; }

  [[nodiscard]] std::optional<unsigned> default_workers(double cpus_each) const override {
    return std::max(1U, static_cast<unsigned>(usable_cpus() / cpus_each));
  }
};

class ThreadsManager final : public LocalManager {
public:
  Result<Place> place(unsigned /*slot*/, NodeStarter& /*nodes*/) override {
    return Place::this_process;
  }
};

class ProcessesManager final : public LocalManager {
public:
  Result<Place> place(unsigned /*slot*/, NodeStarter& /*nodes*/) override {
    return Place::child_process;
  }
};

class ClusterManager final : public PoolManager {
public:
  [[nodiscard]] bool uses_other_nodes() const override { return true; }
  [[nodiscard]] std::optional<unsigned> default_workers(double /*cpus_each*/) const override {
    return std::nullopt;
  }
  Result<Place> place(unsigned /*slot*/, NodeStarter& /*nodes*/) override {
    return Place::leased_node;
  }
};

}  // namespace

void register_pool_managers(Registry& registry) {
  registry.add<PoolManager, NoParams, ThreadsManager>("threads");
  registry.add<PoolManager, NoParams, ProcessesManager>("processes");
  registry.add<PoolManager, NoParams, ClusterManager>("cluster");
  // The autoscaler brings their nodes.
  registry.add<PoolManager, pb::SshParams, ClusterManager>("ssh");
  registry.add<PoolManager, pb::SlurmParams, ClusterManager>("slurm");
  registry.add<PoolManager, pb::KubernetesParams, ClusterManager>("kubernetes");
}

}  // namespace troupe
