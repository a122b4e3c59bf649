#pragma once

#include "actors/node/process_launcher.hpp"

namespace troupe {

/// Checks a node's health and use, and clears what its assignments have left. A disk or a driver
/// may be slow or may hang, so each happens on a thread of its own. It lives inside the node agent.
class MachineWatch {
public:
  static constexpr Duration interval = 2s;

  using Check = std::function<Result<pb::NodeHealth>()>;
  struct Agent {
    std::function<Instant()> now;
    std::function<std::unique_ptr<Executor>()> make_thread;
    /// As Actor::offload.
    std::function<void(Executor&, Check, std::function<void(Result<pb::NodeHealth>)>)> offload;
    /// The health has changed enough for the coordinator to hear of it.
    std::function<void()> on_news;
  };

  MachineWatch(std::shared_ptr<ProcessLauncher> launcher, Agent agent)
      : launcher_(std::move(launcher)), agent_(std::move(agent)) {}

  [[nodiscard]] const pb::NodeHealth& health() const { return health_; }
  /// Call this once in each interval.
  void check();
  /// The same, unless nobody can list this node.
  void measure(const pb::NodeInfo& node, bool idle);
  /// Troupe has failed to start or to run a process here, so the next check is
  /// thorough.
  void suspect();

  [[nodiscard]] bool clearing_is_due() const;
  /// As NodeUpkeep::clear_leftovers.
  void clear_leftovers(const Path& store, const ArtifactCalls& coordinator);

private:
  void take_finding(const pb::NodeHealth& found);

  std::shared_ptr<ProcessLauncher> launcher_;
  Agent agent_;
  /// Clearing may wait for the coordinator, and so cannot share a thread with
  /// the checks.
  std::unique_ptr<Executor> checker_;
  std::unique_ptr<Executor> clearer_;
  std::unique_ptr<Executor> measurer_;

  pb::NodeHealth health_;
  /// Of the check that is under way.
  std::optional<Instant> began_;
  bool suspected_ = false;
  bool measuring_ = false;
  bool was_idle_ = true;
  /// How many are under way or waiting.
  int clearings_ = 0;
  Instant last_clearing_;
};

}  // namespace troupe
