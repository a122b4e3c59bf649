#include "tests/simulation/cluster.hpp"

#include "actors/coordinator/coordinator.hpp"
#include "actors/node/agent.hpp"
#include "actors/node/node_agent.hpp"
#include "actors/runtime/spawner.hpp"
#include "tests/simulation/simulated_launcher.hpp"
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

}  // namespace

class Cluster::SimulatedLauncher final : public Launcher {
public:
  SimulatedLauncher(Cluster& cluster, Machine& parent) : cluster_(cluster), parent_(parent) {}

  std::shared_ptr<WorkerProcess> start(pb::ProcessSetup setup, OnExit on_exit) override {
    World& world = cluster_.world_;
    Machine& process = *cluster_.processes_.emplace_back(&world.add_machine(&parent_));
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
    : registry_(registry), folder_(std::move(folder)), world_(registry, seed, loss) {}

Client Cluster::start_head(std::function<void(Event)> on_event) {
  if (head_ != nullptr) {
    head_->kill();
  }
  Machine& head = *(head_ = &world_.add_machine(head_));
  const auto store = std::make_shared<FaultyStore>(
      world_, disk_, referee_, testing::must(open_disk_store(folder_, registry_)));
  head.when_killed([store] { store->let_go(); });
  Services& services = head.node().services();
  coordinator_ = head.own(
      spawn_coordinator(services, {store, folder_, std::make_shared<SimulatedLauncher>(*this, head),
                                   lease_seconds, world_.pick(1ULL << 62)}));
  return head.own(
      spawn_client(services, coordinator_, [&head, on_event = std::move(on_event)](Event event) {
        if (!head.dead()) {
          on_event(std::move(event));
        }
      }));
}

void Cluster::run(const pb::Submit& request) {
  result_.Clear();
  with_client(start_head([this](const Event& event) { observe(event); }),
              [request](ClientActor& self) {
                self.submit(request, nullptr, [](const auto&) {});
                self.ask<pb::Done>(self.coordinator(), {}, [](const auto&) {}, pb::Open());
              });
}

void Cluster::start_coordinator() {
  const Client client = start_head([](const Event&) {});
  with_client(client, [this, &head = *head_](ClientActor& self) {
    pb::Open request;
    request.set_recover(true);
    self.ask<pb::Done>(
        self.coordinator(), store_policy,
        [this, &head](const Result<pb::Done>& opened) {
          if (!opened) {
            ++referee_.recoveries["a coordinator that cannot write refuses to start"];
            head.at(world_.now(), [&head] { head.kill(); });
          }
        },
        request);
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

Machine& Cluster::add_node(double cpus, const std::string& name, bool replaced) {
  ++incarnations_;
  pb::NodeInfo info;
  info.set_name(name.empty() ? fmt::format("node{}", incarnations_) : name);
  info.set_cpus(cpus);
  for (const char* id : {"0", "1"}) {
    info.add_devices()->set_id(id);
  }
  std::uint64_t& lineage = lineages_[info.name()];
  lineage = replaced || lineage == 0 ? incarnations_ : lineage;

  Machine& node = world_.add_machine();
  Services& services = node.node().services();
  const NodeAgent node_agent = node.own(spawn_node_agent(
      services, info,
      simulate_process_launcher(world_, node, referee_,
                                fmt::format("{}/{}", lineage, incarnations_), folder_)));
  keep_linked(node, [=, this, &node, &services, agent = std::make_shared<Agent>()](
                        const Client&, const Coordinator& coordinator) {
    caf::anon_send_exit(*agent, caf::exit_reason::user_shutdown);
    *agent = node.own(spawn_agent(services, std::make_shared<SimulatedLauncher>(*this, node)));
    join(node, node_agent, coordinator, *agent);
  });
  return node;
}

void Cluster::join(Machine& node, const NodeAgent& node_agent, const Coordinator& coordinator,
                   const Agent& agent) {
  const auto answered = std::make_shared<bool>(false);
  join_with(node_agent, coordinator, agent, {}, [answered](const Result<>&) { *answered = true; });
  // A real link loses no single message, so a real node never needs this.
  if (world_.lossy()) {
    node.at(world_.now() + 5s,
            [=, this, &node] { *answered ? void() : join(node, node_agent, coordinator, agent); });
  }
}

void Cluster::keep_linked(Machine& machine,
                          std::function<void(const Client&, const Coordinator&)> on_link) {
  const auto redial = [this, &machine, on_link] {
    machine.at(world_.now() + world_.up_to(1s),
               [this, &machine, on_link] { keep_linked(machine, on_link); });
  };
  world_.dial(
      machine, *head_, coordinator_,
      [&machine, redial, on_link = std::move(on_link)](const Result<Coordinator>& coordinator) {
        if (!coordinator || machine.dead()) {
          redial();
          return;
        }
        const auto on_event = [redial](const Event& event) {
          std::holds_alternative<Disconnected>(event) ? redial() : void();
        };
        on_link(machine.own(spawn_client(machine.node().services(), *coordinator, on_event)),
                *coordinator);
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
