#pragma once

#include <optional>

#include "actors/node/checkpoints/checkpoint_watcher.hpp"
#include "actors/node/checkpoints/memory_checkpoints.hpp"
#include "actors/node/crash_report.hpp"
#include "actors/node/rank_command.hpp"
#include "actors/node/rank_console.hpp"
#include "actors/node/rank_metrics.hpp"
#include "actors/node/spool.hpp"
#include "actors/process/program.hpp"
#include "actors/process/python/channel.hpp"

namespace troupe {

/// A keeper that runs one process at a time, for one assignment after another.
struct ProcessSlot {
  explicit ProcessSlot(const NodeDirectory& directory);

  Workplace workplace;
  Program program{workplace};
  PythonListener channel;
};

/// What the processes of an assignment share.
struct AssignmentShared {
  const pb::StartAssignment& plan;
  const NodeDirectory& directory;
  const Stage& stage;
  AssignmentNotes& notes;
  const Cancellation& stop;
  const Cancellation& abandon;
  /// Once `stop` has been requested.
  const std::atomic<pb::Exit::Cause>& stop_cause;
  /// Null without a `checkpoint_dir`.
  CheckpointWatcher* checkpoints;
};

/// One process of an assignment, from its start until its checkpoints are written.
class Rank {
public:
  /// `saves` takes its checkpoints.
  Rank(const AssignmentShared& assignment, int process, ProcessSlot& slot, Spool& log,
       Spool& reports, const ArtifactCalls& saves);
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank();

  /// Fills in how it ended.
  void run(pb::Exit& exit);
  [[nodiscard]] bool has_checkpoints() const { return writer_.has_value(); }

private:
  Result<> start();
  [[nodiscard]] std::optional<winsize> terminal_for(int stream) const;
  pb::Exit::Cause supervise(pb::Exit& exit);
  /// Serves the process until it ends, the deadline comes, or `interruption` is requested.
  Program::Event attend(Instant deadline, const Cancellation& interruption);
  void take_output(int stream, std::string_view text);
  void take_messages();
  /// For `troupe.init()` in a job.
  [[nodiscard]] nlohmann::json describe_cluster() const;
  /// Tells a function's warm interpreter what it needs before it can import the function.
  void serve_function(const PythonChannel& sender);
  void take_checkpoint(const nlohmann::json& message, const PythonChannel& sender);

  const AssignmentShared& assignment_;
  int index_;
  const pb::ProcessPlan& plan_;
  ProcessSlot& slot_;
  Spool& log_;
  const ArtifactCalls& saves_;
  Path error_file_;
  CrashReport words_;
  /// Why the node could not give a warm interpreter its function.
  std::string failed_to_serve_;
  Fd crash_note_;
  RankMetrics metrics_;
  std::optional<RankConsole> console_;
  Instant flush_at_ = Instant::max();
  std::optional<CheckpointWriter> writer_;
};

}  // namespace troupe
