#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "actors/worker/node/checkpoint_mirror.hpp"
#include "actors/worker/node/private_folders.hpp"
#include "actors/worker/node/rank.hpp"
#include "actors/worker/node/workshop.hpp"

namespace troupe {

/// The part of a task that blocks. Each of its processes is `run` on a thread of its own: the first
/// to start prepares the folders, and the last to end sends the output back.
class TaskWork final : public LocalTask, public std::enable_shared_from_this<TaskWork> {
public:
  /// Does `work` on a thread, with a keeper that is warm for that name if there is one.
  using Employ = std::function<void(const std::string& warm_for, std::function<void(Berth&)> work,
                                    std::function<void()> then)>;

  TaskWork(pb::StartTask plan, std::shared_ptr<const Site> site, std::shared_ptr<PlaceLocks> places,
           Whereabouts where, const Registry& registry, std::function<void()> wake_runner,
           Employ employ);

  [[nodiscard]] const pb::StartTask& plan() const override { return plan_; }
  [[nodiscard]] const Spool& log(std::size_t process) const override { return logs_[process]; }
  [[nodiscard]] const Spool& reports(std::size_t process) const override {
    return reports_[process];
  }
  TaskNotes& notes() override { return notes_; }

  void start(int process, DepotCalls depot, std::function<void()> on_end) override;
  void meet(const pb::Meeting& meeting) override;
  void take(const pb::MirrorSteps& steps) override;
  void stop_waiting() override;
  void stop(pb::Exit::Cause cause) override;
  void abandon() override;
  [[nodiscard]] bool stopped() const override { return stop_.requested(); }
  [[nodiscard]] bool abandoned() const override { return abandon_.requested(); }

private:
  /// Notes the process's exit, and perhaps another for the output.
  void run(int process, Berth& berth, const DepotCalls& depot);
  Result<> stage(const DepotCalls& depot, const DepotCalls& saves);
  Result<> prepare_folders(const DepotCalls& depot, const DepotCalls& saves);
  Result<> restore(const DepotCalls& depot, const DepotCalls& saves);
  /// Where the command will look for its checkpoints.
  [[nodiscard]] Path named_checkpoint_folder() const;
  void redirect_metric_files();
  /// Waits until the other nodes are ready too.
  Result<> take_seat();
  void note_exit(const pb::Exit& exit);
  void finish_checkpoints(const DepotCalls& depot, const DepotCalls& saves);
  Result<> collect(const DepotCalls& depot, const DepotCalls& saves, Spool& log);
  /// Tries again while the coordinator cannot store things, until the task is told not to wait.
  Result<> until_stored(const std::function<Result<>()>& store);
  [[nodiscard]] bool has_files() const { return !plan_.files().chunks().empty(); }
  [[nodiscard]] Path output_folder() const;

  pb::StartTask plan_;
  std::shared_ptr<const Site> site_;
  std::shared_ptr<PlaceLocks> places_;
  Whereabouts where_;
  const Registry& registry_;
  Employ employ_;
  /// The same for every attempt, so that paths that a job has saved stay good.
  Path place_;
  /// Once the folders have been filled.
  std::optional<pb::PrivateFolders> private_folders_;
  std::deque<Spool> logs_;
  std::deque<Spool> reports_;
  TaskNotes notes_;
  Cancellation stop_;
  Cancellation abandon_;
  std::atomic<pb::Exit::Cause> stop_cause_ = pb::Exit::STOPPED;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<pb::Meeting> meeting_;
  std::optional<Instant> waits_no_more_;
  /// Of the processes that have ended: one has not succeeded; the node's lease ran out on one.
  bool interrupted_ = false;
  bool cut_off_ = false;

  std::once_flag staging_;
  Result<> staged_;
  Stage stage_;
  /// It is set and cleared under the mutex.
  std::unique_ptr<CheckpointMirror> mirror_;
  std::atomic<int> unfinished_;
};

}  // namespace troupe
