#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>

#include "actors/node/checkpoints/save_names.hpp"
#include "actors/store/files/file_versions.hpp"

namespace troupe {

/// Decides when a checkpoint folder holds a whole save, and when one is still being written. It
/// takes listings and events, with times in seconds since 1970.
///
/// A half-written file is closed like any other when its writer dies. So a version of a file is
/// *confirmed* only if the job is seen alive a moment after closing it. A save of several files is
/// compared with the previous one: it is *unfinished* while it lacks a file that the previous save
/// went on to write. Files are matched by their *role*, which `role_of` explains.
class SaveTracker {
public:
  /// The folder at one instant.
  struct Look {
    FileVersions files;
    /// Those that some process has open for writing.
    std::set<std::string> open;
    double at = 0;
    /// The file system cannot say which are open, so they must stay unchanged for longer.
    bool blind = false;
  };

  struct Save {
    FileVersions files;
    /// False if it seemed unfinished, but nothing more came.
    bool whole = true;
  };

  /// `start` is what the folder holds before any process runs.
  explicit SaveTracker(FileVersions start);

  void note_close(const std::string& path);
  /// A file or a folder has got this name by a rename.
  void note_move(const std::string& path, double now);
  /// The job has deleted something, which confirms the files that it closed before. This holds only
  /// for a job of one process.
  void note_removal(double now);
  /// A process has printed a traceback, and may have closed a file as it unwound.
  void note_exception(double now) { exception_at_ = now; }
  /// The job is about to be told to stop, while these files are open.
  void note_stop(const Look& look, bool dying);
  /// A process has failed. One that a signal killed at `killed_at` finished nothing.
  void note_failure(std::optional<double> killed_at);

  /// Returns the folder's state if it is a new save. `dying` says that a process is on its way out.
  std::optional<Save> take(const Look& look, bool dying);
  /// Something has changed that `take` has yet to decide on.
  [[nodiscard]] bool waits() const { return waits_; }
  /// Whether the folder, apart from logs and files that stay open, is still as in `save`.
  [[nodiscard]] bool is_current(const FileVersions& files, const FileVersions& save) const;

  /// Once all processes have ended: the state to go on from, or nothing if the latest save is that.
  [[nodiscard]] std::optional<Save> conclude(const Look& look) const;
  /// Whether a process of this node may have left a file half written.
  [[nodiscard]] bool cut_a_file(const Look& look) const;

private:
  struct Sighting {
    pb::FileEntry version;
    /// When it was first seen closed, or open.
    double since = 0;
    bool open = false;
    bool confirmed = false;
  };

  /// The files of one save: when each was written, the number of its close, and its path.
  using Writes = std::set<std::tuple<std::int64_t, std::uint64_t, std::string>>;

  struct Progress {
    Writes present;
    Writes before;
    /// Roles that some whole save lacked.
    std::set<std::string> optional;
  };

  /// Closes are numbered in order. Returns the file's latest, or the next if it has had none.
  [[nodiscard]] std::uint64_t close_of(const std::string& file) const;
  void sight(const Look& look, bool may_confirm);
  [[nodiscard]] bool stays_open(const std::string& path, double now) const;
  [[nodiscard]] Progress progress_with(const FileVersions& files) const;
  [[nodiscard]] bool seems_unfinished(const Progress& progress, const FileVersions& files,
                                      double now) const;
  void set_quiet(FileVersions files);
  /// The size of the file that this one replaces or succeeds.
  [[nodiscard]] std::optional<std::uint64_t> size_before(const std::string& path) const;
  [[nodiscard]] bool was_renamed(const pb::FileEntry& file) const;
  [[nodiscard]] bool may_be_cut(const pb::FileEntry& file) const;

  /// Both hold the latest state that `take` returned. Before that, `quiet_` has the first state.
  FileVersions quiet_;
  std::optional<FileVersions> returned_;
  double returned_at_ = 0;
  /// The smallest size of each role in `quiet_`. A model's shards share a role, and differ in size.
  std::map<std::string, std::uint64_t> least_sizes_;
  /// `followed_` is the latest state with all files confirmed, whether or not `take` returned it,
  /// and this is the progress at that state.
  Progress progress_;
  FileVersions followed_;
  std::map<std::string, Sighting> sightings_;
  double last_change_ = 0;
  bool waits_ = true;

  std::uint64_t closes_ = 0;
  /// The number of each file's latest close, and of the latest before a deletion.
  std::map<std::string, std::uint64_t> closed_as_;
  std::uint64_t outlived_closes_ = 0;
  double removed_at_ = 0;
  std::map<std::string, double> moved_at_;

  double exception_at_ = 0;
  std::optional<double> stopped_at_;
  /// For each file that was open at the stop, how often it has been closed since.
  std::map<std::string, int> open_at_stop_;
  std::optional<double> killed_at_;
  bool failed_ = false;
};

}  // namespace troupe
