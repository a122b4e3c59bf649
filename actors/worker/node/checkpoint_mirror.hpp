#pragma once

#include <condition_variable>
#include <map>
#include <set>
#include <thread>

#include "actors/runtime/files/remote_folder.hpp"
#include "actors/worker/node/task_notes.hpp"

namespace troupe {

/// Keeps a copy of a job's `checkpoint_dir` in the run's folder.
///
/// A file that its writer died over looks as finished as any other. So a file is copied only if it
/// was seen closed well before any crash, or was written after the last.
class CheckpointMirror {
public:
  /// Files appear and go only through `coordinator`, which a node that was cut off cannot reach.
  CheckpointMirror(const pb::StartTask& plan, Path folder, DepotCalls depot, DepotCalls coordinator,
                   TaskNotes& notes);

  /// Makes the folder equal to the copy, so that all nodes start from the same files.
  Result<> restore();
  /// Once all nodes have done that, as they may share the folder.
  void start();
  /// A process has raised an exception, which it may yet die of.
  void note_exception();
  /// A process was struck between these times, in seconds since 1970.
  void note_crash(double earliest, double latest);
  /// Copies what is left, once all processes have ended.
  void finish();

private:
  using Files = std::map<std::string, pb::FileEntry>;

  using Sent = std::pair<const pb::FileEntry*, pb::FilePiece>;

  struct Sighting {
    pb::FileEntry file;
    double at;
  };

  [[nodiscard]] Result<Files> scan() const;
  Result<> set_aside(const std::string& path);
  void copy_and_warn(bool last);
  Result<> copy(bool last);
  /// Notes when it was first seen so.
  Result<bool> is_closed(const pb::FileEntry& file, bool last);
  /// Nothing if it has changed meanwhile.
  Result<std::optional<pb::FilePiece>> send(const pb::FileEntry& file);
  Result<> publish(const Files& here, std::vector<Sent> sent, bool left_out);
  bool trusted(const pb::FileEntry& file);

  const pb::StartTask& plan_;
  Path folder_;
  std::string copy_;
  DepotCalls depot_;
  DepotCalls coordinator_;
  TaskNotes& notes_;
  /// What the copy has of this node's files.
  Files copied_;
  bool leases_work_ = false;
  std::map<std::string, Sighting> seen_closed_;

  std::mutex mutex_;
  std::condition_variable_any never_;
  std::vector<std::pair<double, double>> crashes_;
  double exception_at_ = 0;
  std::jthread thread_;
};

}  // namespace troupe
