#pragma once

#include <map>
#include <memory>
#include <string>

#include "actors/host/user_pool.hpp"
#include "tests/simulation/world/world.hpp"

namespace troupe::simulation {

/// What the processes of an ActorRun have in common. It must outlive their world.
struct Commons {
  /// The one object store.
  std::map<std::uint64_t, std::string> objects;
  /// By worker. An actor's `folder()` is the number of its worker.
  std::map<std::uint64_t, std::pair<Machine*, caf::actor>> hosts;
  /// Two workers cannot dial each other if the sum of their numbers is a multiple of this.
  std::uint64_t unreachable_every = 3;
};

/// The actor hosts of one run on simulated machines: a main one, and workers that are replaced when
/// they die. Nothing may block, so users' code here waits with `then`.
class ActorRun {
public:
  ActorRun(World& world, Commons& commons, std::uint32_t workers);

  UserPool& pool() { return *pool_; }
  Machine& main() { return main_; }
  Machine& worker(std::uint32_t slot) { return *workers_.at(slot); }

private:
  std::shared_ptr<HostAccess> start_host(Machine& machine, std::uint64_t number);
  void start_worker(std::uint32_t slot);

  World& world_;
  Commons& commons_;
  Machine& main_;
  std::unique_ptr<UserPool> pool_;
  std::map<std::uint32_t, Machine*> workers_;
  std::uint64_t last_worker_ = 0;
};

}  // namespace troupe::simulation
