#pragma once

#include <optional>
#include <string>
#include <vector>

#include "actors/base/files.hpp"
#include "actors/coordinator/client.hpp"
#include "actors/runtime/process/launcher.hpp"
#include "tests/simulation/world.hpp"

namespace troupe::simulation {

/// The production actors on simulated machines, started and restarted as the commands would.
class Cluster {
public:
  Cluster(const Registry& registry, std::uint64_t seed, double loss, Path folder);

  World& world() { return world_; }

  /// Kills the coordinator if there is one. Then starts one on the same folder, and submits.
  void run(const pb::Submit& request);
  /// A node like `troupe worker`, which redials for ever.
  Machine& add_node(double cpus);

  /// The worker processes that are alive.
  [[nodiscard]] std::vector<Machine*> processes() const;
  [[nodiscard]] std::uint64_t generations() const { return generations_; }
  [[nodiscard]] const std::string& notices() const { return notices_; }
  [[nodiscard]] bool ended() const { return result_.status() != pb::Run::QUEUED; }
  [[nodiscard]] const pb::Run& result() const { return result_; }

private:
  class SimulatedLauncher;

  void join(Machine& node, double cpus);
  void report_for_work(Machine& process, const pb::Ticket& ticket);
  void observe(const Event& event);

  const Registry& registry_;
  World world_;
  Path folder_;
  Machine* head_ = nullptr;
  Coordinator coordinator_;
  std::vector<Machine*> processes_;
  std::uint64_t generations_ = 0;
  std::string notices_;
  std::uint64_t joins_ = 0;
  pb::Run result_;
};

}  // namespace troupe::simulation
