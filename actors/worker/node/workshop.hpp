#pragma once

#include <functional>
#include <memory>
#include <string>

#include "actors/runtime/executor.hpp"
#include "actors/runtime/files/remote_folder.hpp"
#include "actors/worker/node/site.hpp"
#include "actors/worker/node/spool.hpp"
#include "actors/worker/node/task_notes.hpp"
#include "troupe/registry.hpp"

namespace troupe {

/// A task on its node, as the runner sees it.
class LocalTask {
public:
  virtual ~LocalTask() = default;

  [[nodiscard]] virtual const pb::StartTask& plan() const = 0;
  [[nodiscard]] virtual const Spool& log(std::size_t process) const = 0;
  /// The rows that its reports add to the run's metrics.csv.
  [[nodiscard]] virtual const Spool& reports(std::size_t process) const = 0;
  virtual TaskNotes& notes() = 0;

  /// Starts one process. `on_end` is called from any thread, once its exit is in the notes.
  virtual void start(int process, DepotCalls depot, std::function<void()> on_end) = 0;
  virtual void meet(const pb::Meeting& meeting) = 0;
  virtual void take(const pb::MirrorSteps& /*steps*/) {}
  /// Its run or its node is ending, so it no longer waits for room on the coordinator's disk.
  virtual void stop_waiting() {}
  /// With the job's grace period. The first cause stands.
  virtual void stop(pb::Exit::Cause cause) = 0;
  /// At once, and nothing more is sent.
  virtual void abandon() = 0;
  [[nodiscard]] virtual bool stopped() const = 0;
  [[nodiscard]] virtual bool abandoned() const = 0;
};

/// The machine under a runner: its processes, and the lease that their keepers go by. A simulation
/// supplies its own.
class Workshop {
public:
  virtual ~Workshop() = default;

  [[nodiscard]] virtual const std::string& incarnation() const = 0;
  /// By the keepers' clock.
  [[nodiscard]] virtual Duration lease_time() const = 0;
  virtual void set_lease_end(Duration end) = 0;
  /// When the processes of elastic jobs end, unless this is called again.
  virtual void set_contact_end(Duration /*end*/) {}

  /// Delivers, in the background, the output that tasks have left on this node because they were
  /// given up or the node died. It takes only that of runs below `store`, the coordinator's folder.
  virtual void recover_output(const Path& /*store*/, DepotCalls /*coordinator*/) {}

  /// `wake_runner` asks for the task's notes to be reported now.
  virtual std::shared_ptr<LocalTask> prepare(pb::StartTask plan, const Whereabouts& where,
                                             std::function<void()> wake_runner) = 0;
  /// Ends the keepers that have long been idle. False once no idle one is left.
  virtual bool tidy() = 0;
  /// From now on no keeper outlasts its process.
  virtual void close() = 0;
};

/// Runs each process under a keeper, from a thread of its own.
std::shared_ptr<Workshop> open_workshop(std::shared_ptr<Site> site, const Registry& registry,
                                        std::function<std::unique_ptr<Executor>()> make_thread);

}  // namespace troupe
