#include <algorithm>

#include "actors/base/machine.hpp"
#include "actors/pool/pool_manager.hpp"
#include "messages/schema.pb.h"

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
  void place(WorkerId worker, Places& places) override { places.put_in_this_process(worker); }
};

class ProcessesManager final : public LocalManager {
public:
  void place(WorkerId worker, Places& places) override { places.put_in_child_process(worker); }
};

class ClusterManager final : public PoolManager {
public:
  [[nodiscard]] bool uses_other_nodes() const override { return true; }
  [[nodiscard]] std::optional<unsigned> default_workers(double /*cpus_each*/) const override {
    return std::nullopt;
  }
  void place(WorkerId worker, Places& places) override { places.put_on_leased_node(worker); }
};

template <class Manager>
std::unique_ptr<PoolManager> make(const pb::NoParams& /*params*/) {
  return std::make_unique<Manager>();
}

}  // namespace

void register_pool_managers(Registry& registry) {
  registry.add<PoolManager, pb::NoParams>("threads", make<ThreadsManager>);
  registry.add<PoolManager, pb::NoParams>("processes", make<ProcessesManager>);
  registry.add<PoolManager, pb::NoParams>("cluster", make<ClusterManager>);
}

}  // namespace troupe
