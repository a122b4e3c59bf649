#pragma once

#include <optional>
#include <string>
#include <vector>

#include "actors/base/files.hpp"
#include "actors/client/client.hpp"
#include "actors/process/launcher.hpp"
#include "tests/simulation/faulty_store.hpp"

namespace troupe::simulation {

/// The production actors on simulated machines, started and restarted as the commands would.
class Cluster {
public:
  static constexpr double lease_seconds = 8;

  Cluster(const Registry& registry, std::uint64_t seed, double loss, Path folder);

  World& world() { return world_; }
  Referee& referee() { return referee_; }
  DiskFaults& disk() { return disk_; }
  Machine& head() { return *head_; }

  /// Kills the coordinator if there is one. Then starts an embedded one on the same folder, and
  /// submits.
  void run(const pb::Submit& request);
  /// The same for a standing one, which takes up its stored runs or else exits.
  void start_coordinator();
  /// A node like `troupe worker`, which redials for ever. Unless it is `replaced`, one of the same
  /// name as a dead one has that one's folder.
  Machine& add_node(double cpus, const std::string& name = "", bool replaced = false);
  /// Links `machine` to the coordinator, and again whenever the link is down.
  void keep_linked(Machine& machine,
                   std::function<void(const Client&, const Coordinator&)> on_link);

  /// The worker processes that are alive.
  [[nodiscard]] std::vector<Machine*> processes() const;
  [[nodiscard]] std::uint64_t generations() const { return generations_; }
  [[nodiscard]] const std::string& notices() const { return notices_; }
  [[nodiscard]] bool ended() const { return result_.status() != pb::Run::QUEUED; }
  [[nodiscard]] const pb::Run& result() const { return result_; }

private:
  class SimulatedLauncher;

  Client start_head(std::function<void(Event)> on_event);
  void join(Machine& node, const NodeAgent& node_agent, const Coordinator& coordinator,
            const Agent& agent);
  void report_for_work(Machine& process, const pb::Ticket& ticket);
  void observe(const Event& event);

  const Registry& registry_;
  Referee referee_;
  DiskFaults disk_;
  Path folder_;
  Machine* head_ = nullptr;
  Coordinator coordinator_;
  std::vector<Machine*> processes_;
  std::uint64_t generations_ = 0;
  std::string notices_;
  std::uint64_t incarnations_ = 0;
  std::map<std::string, std::uint64_t> lineages_;
  pb::Run result_;
  /// Last, as its end still calls on the others.
  World world_;
};

}  // namespace troupe::simulation
