#pragma once

#include <caf/scheduler/test_coordinator.hpp>

#include <functional>
#include <list>
#include <map>
#include <random>
#include <vector>

#include "actors/runtime/actor.hpp"
#include "actors/runtime/actor_system.hpp"

namespace troupe::simulation {

class World;

/// A host's network, which its processes share. What cannot pass waits, as it would in TCP.
struct Wire {
  Instant deaf_until;
  Instant mute_until;
  /// Until then, any message may be its connections' last.
  Instant flaky_until;
  /// Counts the times that all of its connections were reset.
  unsigned resets = 0;
};

/// A simulated process: a real node, with CAF's test scheduler and clock, whose threads' work and
/// arriving bytes are timed events.
class Machine final : public Executors {
public:
  Machine(World& world, const Registry& registry, std::string id, std::shared_ptr<Wire> wire);

  ActorSystem& node() { return node_; }
  [[nodiscard]] Wire& wire() const { return *wire_; }
  [[nodiscard]] bool dead() const { return dead_; }

  /// Events of one instant run in the order in which they were added.
  void at(Instant time, std::function<void()> event) {
    if (!world_has_ended_) {
      events_.emplace(time, std::move(event));
    }
  }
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

  template <class Reply, class Peer, class... Request>
  void ask(const Peer& peer, RetryPolicy policy, std::type_identity_t<Answer<Reply>> then,
           Request... request) {
    ask_from_outside<Reply>(node_.services(), peer, policy, std::move(then), std::move(request)...);
  }

  std::unique_ptr<Executor> make(caf::actor_system& system, const std::string& name) override;

private:
  friend class World;

  /// Does one thing that is due, if there is one.
  bool step();
  [[nodiscard]] Instant next_due();

  World& world_;
  /// The last actors end with the node, after the members below it, and may still call `at`.
  bool world_has_ended_ = false;
  ActorSystem node_;
  caf::scheduler::test_coordinator& scheduler_;
  std::shared_ptr<Wire> wire_;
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

  /// Lossy links lose the share `loss` of actors' messages, and deliver as many twice.
  World(const Registry& registry, std::uint64_t seed, double loss)
      : registry_(registry), random_(seed), loss_(loss) {}
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  /// On its parent's host, or else on one of its own.
  Machine& add_machine(const Machine* parent = nullptr);
  /// For what happens outside every machine, and so waits for no frozen one.
  void at(Instant time, std::function<void()> event) { events_.emplace(time, std::move(event)); }
  /// Links `client` to the actor that `server` offers, and calls `then` on the client.
  void dial(Machine& client, Machine& server, const caf::actor& served, bool lossy,
            std::function<void(Result<caf::actor>)> then);

  /// False if `limit` of virtual time passed first.
  bool run_until(const std::function<bool()>& done, Duration limit);

  [[nodiscard]] Instant now() const { return now_; }
  [[nodiscard]] const Counts& counts() const { return counts_; }
  std::uint64_t pick(std::uint64_t choices) { return random_() % choices; }
  Duration up_to(Duration longest) { return Duration(pick(longest.count())); }
  /// How many copies of one message arrive: 0, 1 or 2.
  int copies_delivered();

  /// While this holds, programs may crash.
  bool troubled = false;
  /// For an evaluation, a write or anything else on an executor.
  Duration longest_job = 20ms;
  /// Sees each frame as it is sent, and may change it.
  std::function<void(std::string&)> tamper = [](std::string&) {};

private:
  const Registry& registry_;
  std::mt19937_64 random_;
  double loss_;
  Instant now_{1s};
  Counts counts_;
  std::vector<std::unique_ptr<Machine>> machines_;
  std::vector<Machine*> living_;
  std::multimap<Instant, std::function<void()>> events_;
};

}  // namespace troupe::simulation
