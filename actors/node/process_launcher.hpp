#pragma once

#include <functional>
#include <memory>
#include <string>

#include "actors/node/assignment_notes.hpp"
#include "actors/node/node_directory.hpp"
#include "actors/node/spool.hpp"
#include "actors/runtime/executor.hpp"
#include "actors/store/files/remote_folder.hpp"
#include "troupe/registry.hpp"

namespace troupe {

/// An assignment on its node, as the node agent sees it.
class LocalAssignment {
public:
  virtual ~LocalAssignment() = default;

  [[nodiscard]] virtual const pb::StartAssignment& plan() const = 0;
  virtual Spool& log(std::size_t process) = 0;
  /// The rows that its reports add to the run's metrics.csv.
  virtual Spool& reports(std::size_t process) = 0;
  virtual AssignmentNotes& notes() = 0;

  /// Starts one process. `on_end` is called from any thread, once its exit is in the notes.
  virtual void start(int process, ArtifactCalls artifacts, std::function<void()> on_end) = 0;
  virtual void meet(const pb::Rendezvous& rendezvous) = 0;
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

/// The machine under a node agent: its processes, and the lease that their keepers go by. A
/// simulation supplies its own.
class ProcessLauncher {
public:
  virtual ~ProcessLauncher() = default;

  [[nodiscard]] virtual const std::string& incarnation() const = 0;
  /// By the keepers' clock.
  [[nodiscard]] virtual Duration lease_time() const = 0;
  virtual void set_lease_end(Duration end) = 0;
  /// When the processes of elastic jobs end, unless this is called again.
  virtual void set_contact_end(Duration /*end*/) {}

  /// These two block, and do what NodeUpkeep's do.
  virtual pb::NodeHealth check_health(bool thorough) = 0;
  virtual void clear_leftovers(const Path& /*store*/, const ArtifactCalls& /*coordinator*/) {}

  /// As UseMeter's, and from one thread only. It lets go of the drivers when the node is `idle`.
  virtual pb::NodeUse measure_use(const pb::NodeInfo& /*node*/, bool /*idle*/) { return {}; }

  /// `wake_agent` asks for the assignment's notes to be reported now.
  virtual std::shared_ptr<LocalAssignment> prepare(pb::StartAssignment plan,
                                                   const NodeAddresses& where,
                                                   std::function<void()> wake_agent) = 0;
  /// Ends the keepers that have long been idle. False once no idle one is left.
  virtual bool tidy() = 0;
  /// From now on no keeper outlasts its process.
  virtual void close() = 0;
};

/// Runs each process under a keeper, from a thread of its own.
std::shared_ptr<ProcessLauncher> open_process_launcher(
    std::shared_ptr<NodeDirectory> directory, const Registry& registry,
    std::function<std::unique_ptr<Executor>()> make_thread);

}  // namespace troupe
