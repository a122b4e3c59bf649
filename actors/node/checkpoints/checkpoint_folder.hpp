#pragma once

// A job's `checkpoint_dir` on one node: where it is, what it holds, and putting a save back in it.

#include <string>

#include "actors/node/assignment_notes.hpp"
#include "actors/store/files/remote_folder.hpp"

namespace troupe {

/// Whether the assignment must start from an empty folder, and not from checkpoints that it finds.
bool starts_without_checkpoints(const pb::StartAssignment& plan);

/// The folder that a trial gets in place of `shared`, which all trials name.
Path own_checkpoint_folder(const pb::StartAssignment& plan, const Path& shared);

class CheckpointFolder {
public:
  /// Files that are in the way of a restored save are moved to `aside`.
  CheckpointFolder(Path path, Path aside, AssignmentNotes& notes)
      : path_(std::move(path)), aside_(std::move(aside)), notes_(notes) {}

  [[nodiscard]] const Path& path() const { return path_; }
  /// Equal on two nodes if they see the same folder.
  [[nodiscard]] std::string identity() const;
  /// On a network file system, this machine cannot tell which files others have open.
  [[nodiscard]] bool is_on_a_local_disk() const;

  /// Lists its files. If `folders` is given, it gets the subfolders.
  [[nodiscard]] Result<FileVersions> list(std::vector<std::string>* folders = nullptr) const;

  /// Sets aside the files that are not in `wanted`. Without `and_logs`, logs stay where they are.
  Result<> keep_only(const FileVersions& wanted, bool and_logs = true);
  /// Makes the folder equal to `stored`, the run's copy of it.
  Result<> restore(const pb::StartAssignment& plan, const FileVersions& stored,
                   const ArtifactCalls& artifacts);

private:
  Result<> set_aside(const pb::FileEntry& file);

  Path path_;
  Path aside_;
  AssignmentNotes& notes_;
};

/// Names the folder for files that are set aside. It goes beside the checkpoint folder, where a
/// script that lists checkpoints will not look, or failing that inside it.
inline constexpr const char* aside_name = ".set-aside";

}  // namespace troupe
