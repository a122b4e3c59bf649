#include "tests/simulation/world/world.hpp"

#include <caf/io/basp/header.hpp>
#include <caf/io/middleman.hpp>

#ifdef TROUPE_SANITIZE
#include <sanitizer/lsan_interface.h>
#endif

namespace troupe::simulation {
namespace {

namespace basp = caf::io::basp;

class TimedExecutor final : public Executor {
public:
  TimedExecutor(World& world, Machine& machine) : world_(world), machine_(machine) {}

  void post(std::function<void()> job) override {
    busy_until_ = std::max(busy_until_, world_.now()) + world_.up_to(world_.longest_job);
    machine_.at(busy_until_, std::move(job));
  }

private:
  World& world_;
  Machine& machine_;
  Instant busy_until_;
};

/// One end of a link that keeps its order like TCP, but may lose or repeat whole messages.
class LossyLink final : public Link {
public:
  LossyLink(World& world, Machine& machine, Machine& peer, bool lossy)
      : Link(machine.node().system().middleman().backend(), peer.node().id()),
        world_(world),
        machine_(machine),
        peer_(peer),
        lossy_(lossy),
        resets_(resets()) {}

  static void join(const caf::intrusive_ptr<LossyLink>& a, const caf::intrusive_ptr<LossyLink>& b) {
    for (const auto& [end, other] : {std::pair(a, b), std::pair(b, a)}) {
      end->other_ = other;
      end->machine_.when_killed([link = end] { link->remove_from_loop(); });
    }
  }

  void flush() override {
    const std::vector<char> bytes = std::exchange(wr_buf(), {});
    for (std::size_t at = 0; at < bytes.size();) {
      basp::header header{};
      std::ignore = caf::binary_deserializer(nullptr, &bytes[at], basp::header_size)(header);
      std::string frame(&bytes[at], basp::header_size + header.payload_len);
      world_.tamper(frame);
      // CAF's own greeting to each new node is spared; it would print a complaint about repeats.
      const bool from_an_actor = header.operation == basp::message_type::direct_message &&
                                 frame.find("info") == std::string::npos;
      for (Wire* wire : {&machine_.wire(), &peer_.wire()}) {
        wire->resets += world_.now() < wire->flaky_until && world_.pick(12) == 0 ? 1 : 0;
      }
      for (int copies = lossy_ && from_an_actor ? world_.copies_delivered() : 1; copies > 0;
           --copies) {
        carry([frame](LossyLink& end) { end.arrived_ += frame; });
      }
      at += frame.size();
    }
  }

  void add_to_loop() override {
    machine_.at(world_.now(), [self = caf::intrusive_ptr<LossyLink>(this)] {
      self->reading_ = true;
      self->read();
    });
  }

  void remove_from_loop() override {
    // What a partition has held back may or may not outlast the socket.
    if (other_ && last_arrival_ > world_.now() + longest_delay && world_.pick(2) == 0) {
      other_->closes_at_ = world_.now();
    }
    carry([](LossyLink& end) { end.closed_ = true; });
    other_.reset();
  }

private:
  static constexpr Duration longest_delay = 5ms;

  [[nodiscard]] unsigned resets() const { return machine_.wire().resets + peer_.wire().resets; }

  void carry(std::function<void(LossyLink&)> effect) {
    if (!other_) {
      return;
    }
    const Instant passable =
        &machine_.wire() == &peer_.wire()
            ? world_.now()
            : std::max({world_.now(), machine_.wire().mute_until, peer_.wire().deaf_until});
    last_arrival_ = std::max(last_arrival_, passable + world_.up_to(longest_delay));
    peer_.at(last_arrival_, [end = other_, effect = std::move(effect)] {
      const bool severed = end->world_.now() > end->closes_at_ || end->resets() != end->resets_;
      severed ? void(end->closed_ = true) : effect(*end);
      end->read();
    });
  }

  void read() {
    if (reading_) {
      receive(std::exchange(arrived_, {}));
      if (closed_ && !detached()) {
        cut();
      }
    }
  }

  World& world_;
  Machine& machine_;
  Machine& peer_;
  bool lossy_;
  unsigned resets_;
  Instant closes_at_ = Instant::max();
  caf::intrusive_ptr<LossyLink> other_;
  Instant last_arrival_;
  std::string arrived_;
  bool reading_ = false;
  bool closed_ = false;
};

/// With CAF's test network, a node's broker is never freed, nor the two CAF actors that it refers
/// to. A list of suppressions would overflow, as it takes a record for each of thousands of nodes.
ActorSystem make_node(const Registry& registry, Executors& executors, std::string id) {
#ifdef TROUPE_SANITIZE
  const __lsan::ScopedDisabler leaks_are_expected;
#endif
  return {registry, executors, {.simulated = true, .id = std::move(id)}};
}

}  // namespace

Machine::Machine(World& world, const Registry& registry, std::string id, std::shared_ptr<Wire> wire)
    : world_(world),
      node_(make_node(registry, *this, std::move(id))),
      scheduler_(dynamic_cast<caf::scheduler::test_coordinator&>(node_.system().scheduler())),
      wire_(std::move(wire)) {}

std::unique_ptr<Executor> Machine::make(caf::actor_system& /*system*/,
                                        const std::string& /*name*/) {
  return std::make_unique<TimedExecutor>(world_, *this);
}

void Machine::kill() {
  dead_ = true;
  for (const auto& callback : std::exchange(on_kill_, {})) {
    callback();
  }
}

bool Machine::step() {
  if (dead_ || world_.now() < frozen_until_) {
    return false;
  }
  auto& actors = scheduler_;
  actors.clock().advance_time(world_.now() - actors.clock().now());
  const bool event_due = !events_.empty() && events_.begin()->first <= world_.now();
  if (event_due && world_.pick(2) == 0) {
    events_.extract(events_.begin()).mapped()();
    return true;
  }
  const bool network_ran = node_.system().middleman().backend().try_run_once();
  if (!actors.jobs.empty()) {
    std::swap(actors.jobs.front(), actors.jobs[world_.pick(actors.jobs.size())]);
  }
  return actors.try_run_once() || network_ran || event_due;
}

Instant Machine::next_due() {
  Instant due = events_.empty() ? Instant::max() : events_.begin()->first;
  if (const auto& timers = scheduler_.clock().schedule(); !timers.empty()) {
    due = std::min(due, timers.begin()->first);
  }
  return dead_ ? Instant::max() : (world_.now() < frozen_until_ ? frozen_until_ : due);
}

World::~World() {
  // CAF's test scheduler runs until no actor has a timer left, so every actor must end first.
  for (const auto& machine : machines_) {
    machine->kill();
  }
  events_.clear();
  for (const auto& machine : machines_) {
    machine->events_.clear();
    for (const caf::actor& root : std::exchange(machine->roots_, {})) {
      caf::anon_send_exit(root, caf::exit_reason::user_shutdown);
    }
    while (machine->scheduler_.run() > 0 ||
           machine->node().system().middleman().backend().try_run_once()) {
    }
  }
  for (const auto& machine : machines_) {
    machine->world_has_ended_ = true;
    machine->events_.clear();
  }
}

Machine& World::add_machine(const Machine* parent) {
  machines_.push_back(
      std::make_unique<Machine>(*this, registry_, fmt::format("machine {}", machines_.size()),
                                parent != nullptr ? parent->wire_ : std::make_shared<Wire>()));
  return *living_.emplace_back(machines_.back().get());
}

void World::dial(Machine& client, Machine& server, const caf::actor& served, bool lossy,
                 std::function<void(Result<caf::actor>)> then) {
  if (server.dead() || std::max({client.wire().deaf_until, client.wire().mute_until,
                                 server.wire().deaf_until, server.wire().mute_until}) > now_) {
    client.at(now_,
              [then = std::move(then)] { then(fail(Fault::unreachable, "connection refused")); });
    return;
  }
  const auto near = caf::make_counted<LossyLink>(*this, client, server, lossy);
  const auto far = caf::make_counted<LossyLink>(*this, server, client, lossy);
  LossyLink::join(near, far);
  server.node().serve(far, served);
  client.node().connect(near, ActorSystem::Liveness::by_heartbeat, std::move(then));
}

bool World::run_until(const std::function<bool()>& done, Duration limit) {
  const Instant deadline = now_ + limit;
  while (!done()) {
    if (!events_.empty() && events_.begin()->first <= now_) {
      events_.extract(events_.begin()).mapped()();
      continue;
    }
    std::erase_if(living_, [](const Machine* machine) { return machine->dead(); });
    const std::size_t count = living_.size();
    const std::size_t first = pick(std::max<std::size_t>(count, 1));
    bool stepped = false;
    for (std::size_t i = 0; i < count && !stepped; ++i) {
      stepped = living_[(first + i) % count]->step();
    }
    if (stepped) {
      ++counts_.steps;
      continue;
    }
    if (now_ == deadline) {
      return false;
    }
    Instant next = events_.empty() ? deadline : std::min(deadline, events_.begin()->first);
    for (Machine* machine : living_) {
      next = std::min(next, machine->next_due());
    }
    now_ = next;
  }
  return true;
}

int World::copies_delivered() {
  const double luck = static_cast<double>(pick(1'000'000)) / 1e6;
  if (luck >= 2 * loss_) {
    return 1;
  }
  ++(luck < loss_ ? counts_.dropped : counts_.repeated);
  return luck < loss_ ? 0 : 2;
}

}  // namespace troupe::simulation
