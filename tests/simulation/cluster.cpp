#include "tests/simulation/cluster.hpp"

#include "actors/coordinator/coordinator.hpp"
#include "actors/runtime/spawner.hpp"
#include "actors/worker/agent.hpp"
#include "tests/support/support.hpp"

namespace troupe::simulation {
namespace {

class SimulatedProcess final : public WorkerProcess {
public:
  explicit SimulatedProcess(Machine& machine) : machine_(machine) {}

  void stop(bool /*force*/) override { machine_.kill(); }

private:
  Machine& machine_;
};

/// A real store that can be taken away from its actor.
class RevocableStore final : public RunStore {
public:
  Result<pb::OpenedRun> open(const pb::OpenRun& request) override { return disk->open(request); }
  Result<pb::Saved> save(const pb::SaveProgress& progress) override { return disk->save(progress); }
  Result<> close(const pb::Run& run) override { return disk->close(run); }
  Result<> save_units(const pb::SaveUnits& changes) override { return disk->save_units(changes); }
  Result<> save_summary(const pb::Run& run) override { return disk->save_summary(run); }
  Result<> set_drained(const pb::Drain& drain) override { return disk->set_drained(drain); }
  Result<pb::Recalled> recall() override { return disk->recall(); }
  Result<pb::RunList> list(const pb::ListRuns& request) override { return disk->list(request); }
  Result<pb::KeepChunks> remove(const std::string& id) override { return disk->remove(id); }
  Result<pb::Chunk> read_parameters(const pb::Fetch& request, std::size_t size) override {
    return disk->read_parameters(request, size);
  }

  std::unique_ptr<RunStore> disk;
};

}  // namespace

class Cluster::SimulatedLauncher final : public Launcher {
public:
  SimulatedLauncher(Cluster& cluster, Machine& parent) : cluster_(cluster), parent_(parent) {}

  std::shared_ptr<WorkerProcess> start(pb::ProcessSetup setup, OnExit on_exit) override {
    World& world = cluster_.world_;
    Machine& process = *cluster_.processes_.emplace_back(&world.add_machine());
    parent_.when_killed([&process] { process.kill(); });
    process.when_killed([&world, &parent = parent_, on_exit = std::move(on_exit)] {
      parent.at(world.now() + world.up_to(10ms), [on_exit] { on_exit("was killed"); });
    });
    process.at(world.now() + world.up_to(50ms),
               [&cluster = cluster_, &process, ticket = setup.ticket()] {
                 cluster.report_for_work(process, ticket);
               });
    return std::make_shared<SimulatedProcess>(process);
  }

private:
  Cluster& cluster_;
  Machine& parent_;
};

Cluster::Cluster(const Registry& registry, std::uint64_t seed, double loss, Path folder)
    : registry_(registry), world_(registry, seed, loss), folder_(std::move(folder)) {}

void Cluster::run(const pb::Submit& request) {
  if (head_ != nullptr) {
    head_->kill();
  }
  result_.Clear();
  head_ = &world_.add_machine();
  Machine& head = *head_;
  const auto store = std::make_shared<RevocableStore>();
  store->disk = testing::must(open_disk_store(folder_, registry_));
  head.when_killed([store] { store->disk.reset(); });
  Services& services = head.node().services();
  coordinator_ = head.own(spawn_coordinator(
      services, {store, folder_, std::make_shared<SimulatedLauncher>(*this, head)}));
  const Client client =
      head.own(spawn_client(services, coordinator_, [this, &head](const Event& event) {
        if (!head.dead()) {
          observe(event);
        }
      }));
  with_client(client, [request](ClientActor& self) {
    self.submit(request, nullptr, [](const auto&) {});
    self.ask<pb::Done>(self.coordinator(), {}, [](const auto&) {}, pb::Open());
  });
}

void Cluster::observe(const Event& event) {
  if (const auto* progress = std::get_if<pb::Progress>(&event)) {
    generations_ = progress->totals().generations();
  } else if (const auto* notice = std::get_if<pb::Notice>(&event)) {
    notices_ += notice->text() + '\n';
  } else if (const auto* end = std::get_if<pb::RunEnded>(&event)) {
    result_ = end->run();
  }
}

Machine& Cluster::add_node(double cpus) {
  Machine& node = world_.add_machine();
  join(node, cpus);
  return node;
}

void Cluster::join(Machine& node, double cpus) {
  const auto redial = [this, &node, cpus] {
    node.at(world_.now() + 1s, [this, &node, cpus] { join(node, cpus); });
  };
  world_.dial(node, *head_, coordinator_, [=, this, &node](const Result<Coordinator>& coordinator) {
    if (!coordinator || node.dead()) {
      redial();
      return;
    }
    Services& services = node.node().services();
    const Agent agent =
        node.own(spawn_agent(services, std::make_shared<SimulatedLauncher>(*this, node)));
    // These nodes only train.
    const Runner runner = node.own(services.system.spawn(
        []() -> Runner::behavior_type { return {[](const pb::Orders&) {}}; }));
    pb::Join request;
    request.set_incarnation(std::to_string(++joins_));
    request.set_session(1);
    request.mutable_node()->set_name("node");
    request.mutable_node()->set_cpus(cpus);
    with_client(
        node.own(spawn_client(services, *coordinator, [redial](const Event&) { redial(); })),
        [=](ClientActor& self) {
          self.ask<pb::Welcome>(
              self.coordinator(), {.tries = 100}, [](const auto&) {}, request, agent, runner);
        });
  });
}

void Cluster::report_for_work(Machine& process, const pb::Ticket& ticket) {
  const auto exit = [this, &process] { process.at(world_.now(), [&process] { process.kill(); }); };
  world_.dial(process, *head_, coordinator_, [=, &process](const Result<Coordinator>& coordinator) {
    if (!coordinator || process.dead()) {
      exit();
      return;
    }
    Services& services = process.node().services();
    const Spawner spawner = process.own(spawn_spawner(services));
    pb::ProcessReady ready;
    *ready.mutable_ticket() = ticket;
    with_client(process.own(spawn_client(services, *coordinator, [exit](const Event&) { exit(); })),
                [=](ClientActor& self) {
                  self.ask<pb::Done>(
                      self.coordinator(), {},
                      [exit](const Result<pb::Done>& wanted) {
                        if (!wanted) {
                          exit();
                        }
                      },
                      ready, spawner);
                });
  });
}

std::vector<Machine*> Cluster::processes() const {
  std::vector<Machine*> alive = processes_;
  std::erase_if(alive, [](const Machine* process) { return process->dead(); });
  return alive;
}

}  // namespace troupe::simulation
