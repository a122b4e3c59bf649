#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "actors/node/assignment_folders.hpp"
#include "actors/node/checkpoints/checkpoint_mirror.hpp"
#include "actors/node/process_launcher.hpp"
#include "actors/node/rank.hpp"

namespace troupe {

/// The part of an assignment that blocks. Each of its processes is `run` on a thread of its own:
/// the first to start prepares the folders, and the last to end sends the output back.
class AssignmentWork final : public LocalAssignment,
                             public std::enable_shared_from_this<AssignmentWork> {
public:
  /// Does `work` on a thread, with a keeper that is warm for that name if there is one.
  using Employ =
      std::function<void(const std::string& warm_for, std::function<void(ProcessSlot&)> work,
                         std::function<void()> then)>;

  AssignmentWork(pb::StartAssignment plan, std::shared_ptr<NodeUpkeep> upkeep, NodeAddresses where,
                 const Registry& registry, std::function<void()> wake_agent, Employ employ);

  [[nodiscard]] const pb::StartAssignment& plan() const override { return plan_; }
  Spool& log(std::size_t process) override { return logs_[process]; }
  Spool& reports(std::size_t process) override { return reports_[process]; }
  AssignmentNotes& notes() override { return notes_; }

  void start(int process, ArtifactCalls artifacts, std::function<void()> on_end) override;
  void meet(const pb::Rendezvous& rendezvous) override;
  void take(const pb::MirrorSteps& steps) override;
  void stop_waiting() override;
  void stop(pb::Exit::Cause cause) override;
  void abandon() override;
  [[nodiscard]] bool stopped() const override { return stop_.requested(); }
  [[nodiscard]] bool abandoned() const override { return abandon_.requested(); }

private:
  /// Notes the process's exit, and perhaps another for the output.
  void run(int process, ProcessSlot& slot, const ArtifactCalls& artifacts);
  Result<> stage(const ArtifactCalls& artifacts, const ArtifactCalls& saves);
  Result<> prepare_service(const ArtifactCalls& saves);
  Result<> restore(const ArtifactCalls& artifacts, const ArtifactCalls& saves);
  void redirect_metric_files();
  /// Waits until the other nodes are ready too.
  Result<> take_endpoint();
  /// Puts a failure down to the node, if that is where it lies.
  void check_for_node_fault(pb::Exit& exit);
  void note_exit(const pb::Exit& exit);
  void finish(const ArtifactCalls& artifacts, const ArtifactCalls& saves, Spool& log,
              pb::Exit exit);
  void finish_checkpoints(const ArtifactCalls& artifacts, const ArtifactCalls& saves);
  /// Tries again while the coordinator cannot store things, until the assignment is told not to
  /// wait.
  Result<> until_stored(const std::function<Result<>()>& store);

  pb::StartAssignment plan_;
  std::shared_ptr<NodeUpkeep> upkeep_;
  const NodeDirectory& directory_;
  NodeAddresses where_;
  const Registry& registry_;
  Employ employ_;
  std::deque<Spool> logs_;
  std::deque<Spool> reports_;
  AssignmentNotes notes_;
  std::once_flag locating_;
  AssignmentFolders folders_;
  Cancellation stop_;
  Cancellation abandon_;
  std::atomic<pb::Exit::Cause> stop_cause_ = pb::Exit::STOPPED;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<pb::Rendezvous> rendezvous_;
  std::optional<Instant> waits_no_more_;
  /// Of the processes that have ended: one has not succeeded; the node's lease ran out on one.
  bool interrupted_ = false;
  bool cut_off_ = false;
  std::atomic<bool> disk_failed_ = false;

  std::once_flag staging_;
  Result<> staged_;
  Stage stage_;
  /// It is set and cleared under the mutex.
  std::unique_ptr<CheckpointMirror> mirror_;
  std::atomic<int> unfinished_;
};

}  // namespace troupe
