#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "actors/node/checkpoints/checkpoint_folder.hpp"
#include "actors/node/checkpoints/folder_events.hpp"
#include "actors/node/checkpoints/save_tracker.hpp"
#include "troupe/workplace.hpp"

namespace troupe {

/// A file of Troupe's own, which is deleted with its last reference.
struct HeldFile {
  explicit HeldFile(Path file) : path(std::move(file)) {}
  HeldFile(const HeldFile&) = delete;
  HeldFile& operator=(const HeldFile&) = delete;
  ~HeldFile() { drop(); }

  void drop() const;

  Path path;
};

/// A save that has been copied out of `checkpoint_dir`, so that the job may go on to its next one.
struct HeldSave {
  SaveTracker::Save state;
  /// Copies of the files that the run's folder did not have when the attempt began.
  std::map<std::string, std::shared_ptr<const HeldFile>> copies;
  /// In seconds since 1970: when it was taken, and when the one before it was.
  double at = 0;
  double previous_at = 0;
};

/// Watches `checkpoint_dir` from a thread of its own, and takes a local copy of each whole save.
/// Every method is safe from any thread.
class CheckpointWatcher {
public:
  struct Setup {
    /// The files that the run's folder already has, which need no copy.
    FileVersions stored;
    /// Where the copies go. Empty: another node takes them, as it shares the folder.
    Path scratch;
    bool one_process = false;
    std::function<void(const HeldSave&)> on_save;
    std::function<void()> on_write;
  };

  CheckpointWatcher(const CheckpointFolder& folder, Setup setup, AssignmentNotes& notes);
  CheckpointWatcher(const CheckpointWatcher&) = delete;
  CheckpointWatcher& operator=(const CheckpointWatcher&) = delete;
  ~CheckpointWatcher() { stop_watching(); }

  void note_start(int process, pid_t pid);
  void note_exception();
  /// Call it just before the job is sent a signal.
  void note_stop();
  void note_exit(int process, const pb::Exit& exit);

  /// The latest save, or null until there is one.
  [[nodiscard]] std::shared_ptr<const HeldSave> latest() const;
  /// Whether the folder still is as it was in that save.
  [[nodiscard]] bool is_current(const HeldSave& save) const;

  // These are for when all of this node's processes have ended.
  [[nodiscard]] bool cut_a_file();
  /// Takes what the job left in the folder as the latest save, and returns whether it could.
  Result<bool> conclude();

private:
  void watch();
  void stop_watching();
  Result<> look_again();
  /// The caller of these holds the lock.
  Result<SaveTracker::Look> look();
  void hear_events();
  [[nodiscard]] bool a_process_is_dying() const;
  [[nodiscard]] bool has_only_deleted(const FileVersions& files) const;

  Result<> hold(SaveTracker::Save state);

  const CheckpointFolder& folder_;
  Setup setup_;
  AssignmentNotes& notes_;
  bool leases_work_;
  std::uint64_t copies_made_ = 0;

  mutable std::mutex mutex_;
  FolderEvents events_;
  SaveTracker tracker_;
  SaveTracker::Look last_look_;
  std::map<int, pid_t> running_;
  double stopped_at_ = 0;
  std::shared_ptr<const HeldSave> latest_;
  /// A save that could not be copied yet.
  std::optional<SaveTracker::Save> owed_;

  Cancellation ending_;
  std::thread thread_;
};

}  // namespace troupe
