#pragma once

#include <optional>
#include <string>
#include <vector>

#include "actors/base/files.hpp"
#include "actors/client/client.hpp"
#include "tests/simulation/faulty_store.hpp"
#include "tests/simulation/simulated_launcher.hpp"

namespace troupe::simulation {

/// The production actors on simulated machines, started and restarted as the commands would.
class Cluster {
public:
  static constexpr double lease_seconds = 8;

  /// `loss` is for the links between trainers and their workers.
  Cluster(const Registry& registry, std::uint64_t seed, double loss, Path folder);

  World& world() { return world_; }
  Referee& referee() { return referee_; }
  DiskFaults& disk() { return disk_; }
  Ailments& ailments_of(const std::string& node) { return ailments_[node]; }
  Machine& head() { return *head_; }
  /// Of a standing coordinator.
  Machine& local_node() { return *local_node_; }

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

  /// The worker processes that are alive, or else the trainers' own.
  [[nodiscard]] std::vector<Machine*> processes(bool workers = true) const;
  [[nodiscard]] std::uint64_t generations() const { return generations_; }
  [[nodiscard]] const std::string& notices() const { return notices_; }
  [[nodiscard]] bool ended() const { return result_.status() != pb::Run::QUEUED; }
  [[nodiscard]] const pb::Run& result() const { return result_; }

private:
  void start_head();
  NodeAgent start_agent(Machine& machine, pb::NodeInfo info, bool replaced);
  void start_node(Machine& machine, const pb::NodeInfo& info, bool replaced);
  void keep_local_node();
  Machine& start_process(Machine& node, const pb::ProcessSetup& setup);
  Service host_service(Machine& process, const pb::ProcessSetup& setup);
  void report_for_work(Machine& process, const pb::ProcessSetup& setup);
  void observe(const Event& event);

  const Registry& registry_;
  Referee referee_;
  DiskFaults disk_;
  std::map<std::string, Ailments> ailments_;
  Path folder_;
  Machine* head_ = nullptr;
  Machine* local_node_ = nullptr;
  Coordinator coordinator_;
  /// Each with whether it is a worker.
  std::vector<std::pair<Machine*, bool>> processes_;
  /// By the name of its socket.
  std::map<std::string, std::pair<Machine*, Service>> services_;
  std::uint64_t generations_ = 0;
  std::string notices_;
  std::uint64_t incarnations_ = 0;
  std::map<std::string, std::uint64_t> lineages_;
  pb::Run result_;
  /// Last, as its end still calls on the others.
  World world_;
};

}  // namespace troupe::simulation
