#pragma once

#include <caf/scheduler/test_coordinator.hpp>

#include <functional>
#include <list>
#include <map>
#include <random>
#include <vector>

#include "actors/runtime/node.hpp"

namespace troupe::simulation {

class World;

/// A simulated process: a real node, with CAF's test scheduler and clock, whose threads' work and
/// arriving bytes are timed events.
class Machine final : public Executors {
public:
  Machine(World& world, const Registry& registry, std::string id);

  Node& node() { return node_; }
  [[nodiscard]] bool dead() const { return dead_; }

  /// Events of one instant run in the order in which they were added.
  void at(Instant time, std::function<void()> event) { events_.emplace(time, std::move(event)); }
  /// As SIGSTOP would, until `time`.
  void freeze_until(Instant time) { frozen_until_ = time; }
  /// As SIGKILL would: it never runs again, and its links close.
  void kill();
  void when_killed(std::function<void()> callback) { on_kill_.push_back(std::move(callback)); }
  /// Names an actor that nothing else would end when the world does.
  template <class Handle>
  Handle own(Handle actor) {
    roots_.push_back(caf::actor_cast<caf::actor>(actor));
    return actor;
  }

  std::unique_ptr<Executor> make(caf::actor_system& system, const std::string& name) override;

private:
  friend class World;

  caf::scheduler::test_coordinator& scheduler();
  /// Does one thing that is due, if there is one.
  bool step();
  [[nodiscard]] Instant next_due();

  World& world_;
  Node node_;
  std::multimap<Instant, std::function<void()>> events_;
  std::vector<std::function<void()>> on_kill_;
  std::vector<caf::actor> roots_;
  Instant frozen_until_;
  bool dead_ = false;
};

/// Machines and the links between them, on one thread and one virtual clock. A seed decides every
/// delay and loss, and which actor runs next.
class World {
public:
  struct Counts {
    std::uint64_t steps = 0;
    std::uint64_t dropped = 0;
    std::uint64_t repeated = 0;

    friend bool operator==(const Counts&, const Counts&) = default;
  };

  /// Links lose the share `loss` of actors' messages, and deliver as many twice.
  World(const Registry& registry, std::uint64_t seed, double loss)
      : registry_(registry), random_(seed), loss_(loss) {}
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  Machine& add_machine();
  /// Links `client` to the coordinator on `server`, and calls `then` on the client.
  void dial(Machine& client, Machine& server, const Coordinator& coordinator,
            std::function<void(Result<Coordinator>)> then);

  /// False if `limit` of virtual time passed first.
  bool run_until(const std::function<bool()>& done, Duration limit);

  [[nodiscard]] Instant now() const { return now_; }
  [[nodiscard]] const Counts& counts() const { return counts_; }
  std::uint64_t pick(std::uint64_t choices) { return random_() % choices; }
  Duration up_to(Duration longest) { return Duration(pick(longest.count())); }
  /// How many copies of one message arrive: 0, 1 or 2.
  int copies_delivered();

private:
  const Registry& registry_;
  std::mt19937_64 random_;
  double loss_;
  Instant now_{1s};
  Counts counts_;
  std::vector<std::unique_ptr<Machine>> machines_;
};

}  // namespace troupe::simulation
