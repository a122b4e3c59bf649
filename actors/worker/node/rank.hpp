#pragma once

#include <nlohmann/json_fwd.hpp>

#include <optional>

#include "actors/runtime/process/program.hpp"
#include "actors/worker/node/checkpoint_watcher.hpp"
#include "actors/worker/node/last_words.hpp"
#include "actors/worker/node/memory_checkpoints.hpp"
#include "actors/worker/node/rank_channel.hpp"
#include "actors/worker/node/rank_command.hpp"
#include "actors/worker/node/rank_console.hpp"
#include "actors/worker/node/rank_metrics.hpp"
#include "actors/worker/node/spool.hpp"

namespace troupe {

/// A keeper that runs one process at a time, for one task after another.
struct Berth {
  explicit Berth(const Site& site);

  Workplace workplace;
  Program program{workplace};
  RankChannel channel;
};

/// What the processes of a task share.
struct TaskShared {
  const pb::StartTask& plan;
  const Site& site;
  const Stage& stage;
  TaskNotes& notes;
  const Cancellation& stop;
  const Cancellation& abandon;
  /// Once `stop` has been requested.
  const std::atomic<pb::Exit::Cause>& stop_cause;
  /// Null without a `checkpoint_dir`.
  CheckpointWatcher* checkpoints;
};

/// One process of a task, from its start until its checkpoints are written.
class Rank {
public:
  /// `saves` takes its checkpoints.
  Rank(const TaskShared& task, int process, Berth& berth, Spool& log, Spool& reports,
       const DepotCalls& saves);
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
  void take_checkpoint(const nlohmann::json& message);

  const TaskShared& task_;
  int index_;
  const pb::ProcessPlan& plan_;
  Berth& berth_;
  Spool& log_;
  const DepotCalls& saves_;
  Path error_file_;
  LastWords words_;
  RankMetrics metrics_;
  std::optional<RankConsole> console_;
  Instant flush_at_ = Instant::max();
  std::optional<CheckpointWriter> writer_;
};

}  // namespace troupe
