#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "actors/runtime/files/remote_folder.hpp"
#include "actors/runtime/process/program.hpp"
#include "actors/worker/node/site.hpp"
#include "actors/worker/node/spool.hpp"

namespace troupe {

/// A keeper that runs one process at a time, for one task after another.
struct Berth {
  explicit Berth(const Site& site);

  Workplace workplace;
  Program program{workplace};
};

/// The part of a task that blocks. Each of its processes is `run` on a thread of its own: the first
/// to start prepares the folders, and the last to end sends the output back.
class TaskWork {
public:
  /// `shares_folder` says that the run's folder can be written from here.
  TaskWork(pb::StartTask plan, std::shared_ptr<const Site> site, bool shares_folder);

  [[nodiscard]] const pb::StartTask& plan() const { return plan_; }
  [[nodiscard]] const Spool& log(std::size_t process) const { return logs_[process]; }

  /// The process's exit, and perhaps another for the output.
  std::vector<pb::Exit> run(std::size_t process, Berth& berth, const DepotCalls& depot);

  /// With the job's grace period.
  void stop() { stop_.request(); }
  /// At once, and nothing more is sent.
  void abandon();
  [[nodiscard]] const Cancellation& stopped() const { return stop_; }
  [[nodiscard]] bool abandoned() const { return abandon_.requested(); }

private:
  Result<> stage(const DepotCalls& depot);
  Result<> collect(const DepotCalls& depot, Spool& log);
  Result<> start(const pb::ProcessPlan& process, Berth& berth);
  pb::Exit::Cause supervise(Program& program);
  [[nodiscard]] Path output_folder() const;

  pb::StartTask plan_;
  std::shared_ptr<const Site> site_;
  bool shares_folder_;
  /// The same for every attempt, so that paths that a job has saved stay good.
  Path place_;
  RemoteFolder output_;
  std::deque<Spool> logs_;
  Cancellation stop_;
  Cancellation abandon_;
  std::once_flag staging_;
  Result<> staged_;
  std::atomic<int> unfinished_;
};

}  // namespace troupe
