#include "tests/simulation/cluster.hpp"

#include "actors/coordinator/coordinator.hpp"
#include "actors/node/node_agent.hpp"
#include "actors/runtime/actor.hpp"
#include "actors/runtime/spawner.hpp"
#include "actors/service/service.hpp"
#include "tests/simulation/simulated_launcher.hpp"
#include "tests/support/support.hpp"

namespace troupe::simulation {
namespace {

pb::NodeInfo head_machine(bool embedded) {
  pb::NodeInfo info;
  info.set_name("head");
  info.set_cpus(2);
  info.set_local(true);
  info.set_embedded(embedded);
  return info;
}

void join(Machine& node, const NodeAgent& agent, const Coordinator& coordinator,
          const Client& link) {
  node.ask<pb::Done>(
      agent, store_policy, [](const auto&) {}, pb::Connect(),
      caf::actor_cast<caf::actor>(coordinator), link);
}

}  // namespace

Cluster::Cluster(const Registry& registry, std::uint64_t seed, double loss, Path folder)
    : registry_(registry), folder_(std::move(folder)), world_(registry, seed, loss) {}

void Cluster::start_head() {
  if (head_ != nullptr) {
    head_->kill();
  }
  Machine& head = *(head_ = &world_.add_machine(head_));
  const auto store = std::make_shared<FaultyStore>(
      world_, disk_, referee_, testing::must(open_disk_store(folder_, registry_)));
  head.when_killed([store] { store->let_go(); });
  const auto host = [this, &head](const pb::ProcessSetup& setup) -> Result<Service> {
    return host_service(head, setup);
  };
  coordinator_ = head.own(spawn_coordinator(
      head.node().services(), {store, folder_, host, lease_seconds, world_.pick(1ULL << 62)}));
}

void Cluster::run(const pb::Submit& request) {
  result_.Clear();
  start_head();
  Machine& head = *head_;
  const Client client = head.own(
      spawn_client(head.node().services(), caf::actor_cast<caf::actor>(coordinator_),
                   [this, &head](const Event& event) { head.dead() ? void() : observe(event); }));
  join(head, start_agent(head, head_machine(true), false), coordinator_, client);
  head.ask<pb::Admission>(
      coordinator_, store_policy,
      [&head, coordinator = coordinator_](const auto&) {
        head.ask<pb::Done>(coordinator, {}, [](const auto&) {}, pb::Open());
      },
      request, client);
}

void Cluster::start_coordinator() {
  start_head();
  pb::Open request;
  request.set_recover(true);
  head_->ask<pb::Done>(
      coordinator_, store_policy,
      [this, &head = *head_](const Result<pb::Done>& opened) {
        if (!opened) {
          ++referee_.recoveries["a coordinator that cannot write refuses to start"];
          head.at(world_.now(), [&head] { head.kill(); });
        }
      },
      request);
  keep_local_node();
}

void Cluster::keep_local_node() {
  if (local_node_ == nullptr || local_node_->dead()) {
    start_node(*(local_node_ = &world_.add_machine(head_)), head_machine(false), false);
  }
  head_->at(world_.now() + 1s, [this] { keep_local_node(); });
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

// ---- Nodes

Machine& Cluster::add_node(double cpus, const std::string& name, bool replaced) {
  pb::NodeInfo info;
  info.set_name(name.empty() ? fmt::format("node{}", incarnations_) : name);
  info.set_cpus(cpus);
  for (const char* id : {"0", "1"}) {
    info.add_devices()->set_id(id);
  }
  Machine& node = world_.add_machine();
  start_node(node, info, replaced);
  return node;
}

NodeAgent Cluster::start_agent(Machine& machine, pb::NodeInfo info, bool replaced) {
  ++incarnations_;
  std::uint64_t& lineage = lineages_[info.name()];
  lineage = replaced || lineage == 0 ? incarnations_ : lineage;
  const auto start = [this, &machine](const pb::ProcessSetup& setup) -> Machine& {
    return start_process(machine, setup);
  };
  const auto store_works = [this] { return !head_->dead() && world_.now() >= disk_.full_until; };
  Ailments& ailments = ailments_[info.name()];
  return machine.own(spawn_node_agent(
      machine.node().services(), std::move(info),
      simulate_process_launcher({world_, machine, referee_, ailments, folder_, store_works, start},
                                fmt::format("{}/{}", lineage, incarnations_))));
}

void Cluster::start_node(Machine& machine, const pb::NodeInfo& info, bool replaced) {
  keep_linked(machine, [&machine, agent = start_agent(machine, info, replaced)](
                           const Client& link, const Coordinator& coordinator) {
    join(machine, agent, coordinator, link);
  });
}

void Cluster::keep_linked(Machine& machine,
                          std::function<void(const Client&, const Coordinator&)> on_link) {
  const auto redial = [this, &machine, on_link] {
    machine.at(world_.now() + world_.up_to(1s),
               [this, &machine, on_link] { keep_linked(machine, on_link); });
  };
  world_.dial(machine, *head_, caf::actor_cast<caf::actor>(coordinator_), false,
              [&machine, redial, on_link = std::move(on_link)](const Result<caf::actor>& reached) {
                if (!reached || machine.dead()) {
                  redial();
                  return;
                }
                const auto on_event = [redial](const Event& event) {
                  std::holds_alternative<Disconnected>(event) ? redial() : void();
                };
                on_link(machine.own(spawn_client(machine.node().services(), *reached, on_event)),
                        caf::actor_cast<Coordinator>(*reached));
              });
}

// ---- The processes of services

Machine& Cluster::start_process(Machine& node, const pb::ProcessSetup& setup) {
  const bool worker = setup.id().number() > 0;
  Machine& process = *processes_.emplace_back(&world_.add_machine(&node), worker).first;
  process.at(world_.now() + world_.up_to(50ms), [=, this, &process] {
    if (worker) {
      report_for_work(process, setup);
      return;
    }
    keep_linked(process,
                [this, service = host_service(process, setup), links = std::make_shared<int>()](
                    const Client&, const Coordinator& coordinator) {
                  referee_.recoveries["a trainer outlives its link to the coordinator"] +=
                      (*links)++ > 0 ? 1 : 0;
                  caf::anon_send(service, pb::Connect(), caf::actor_cast<caf::actor>(coordinator));
                });
  });
  return process;
}

Service Cluster::host_service(Machine& process, const pb::ProcessSetup& setup) {
  const std::string socket = std::to_string(services_.size());
  const Service service = process.own(spawn_service(process.node().services(), setup, socket));
  services_[socket] = {&process, service};
  return service;
}

void Cluster::report_for_work(Machine& process, const pb::ProcessSetup& setup) {
  const auto exit = [this, &process] { process.at(world_.now(), [&process] { process.kill(); }); };
  const auto& [main, service] = services_.at(setup.socket());
  // It is the coordinator that takes a call from another machine, and hands it over.
  if (head_->dead() && &process.wire() != &main->wire()) {
    exit();
    return;
  }
  world_.dial(process, *main, caf::actor_cast<caf::actor>(service), true,
              [=, &process](const Result<caf::actor>& reached) {
                if (!reached || process.dead()) {
                  exit();
                  return;
                }
                Services& services = process.node().services();
                process.own(spawn_client(services, *reached, [exit](const Event&) { exit(); }));
                pb::ProcessReady ready;
                *ready.mutable_id() = setup.id();
                process.ask<pb::Done>(
                    caf::actor_cast<Service>(*reached), {},
                    [exit](const Result<pb::Done>& wanted) { wanted ? void() : exit(); }, ready,
                    process.own(spawn_spawner(services)));
              });
}

std::vector<Machine*> Cluster::processes(bool workers) const {
  std::vector<Machine*> alive;
  for (const auto& [process, is_worker] : processes_) {
    if (is_worker == workers && !process->dead()) {
      alive.push_back(process);
    }
  }
  return alive;
}

}  // namespace troupe::simulation
