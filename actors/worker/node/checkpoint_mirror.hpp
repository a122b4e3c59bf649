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
  CheckpointMirror(const pb::StartTask& plan, Path folder, DepotCalls depot, TaskNotes& notes);

  /// Makes the folder equal to the copy, so that all nodes start from the same files. Then starts
  /// copying.
  Result<> start();
  /// A process was struck between these times, in seconds since 1970.
  void note_crash(double earliest, double latest);
  /// Copies what is left, once all processes have ended.
  void finish();

private:
  using Files = std::map<std::string, pb::FileEntry>;

  struct Sighting {
    pb::FileEntry file;
    double at;
  };

  [[nodiscard]] Result<Files> scan() const;
  Result<> restore();
  Result<> set_aside(const std::string& path);
  void copy_and_warn(bool last);
  Result<> copy(bool last);
  /// Nothing if it is being written.
  Result<std::optional<pb::FilePiece>> send(const pb::FileEntry& file);
  bool trusted(const pb::FileEntry& file);

  const pb::StartTask& plan_;
  Path folder_;
  std::string copy_;
  DepotCalls depot_;
  TaskNotes& notes_;
  /// What the copy has of this node's files.
  Files copied_;
  std::map<std::string, Sighting> seen_closed_;

  std::mutex mutex_;
  std::condition_variable_any never_;
  std::vector<std::pair<double, double>> crashes_;
  std::jthread thread_;
};

}  // namespace troupe
