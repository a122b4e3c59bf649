#pragma once

// Reading and writing below one folder, where no path or link may lead out of it.

#include <sys/stat.h>

#include <compare>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "actors/base/files.hpp"
#include "actors/experiment/sweep.hpp"
#include "messages/jobs.pb.h"

namespace troupe {

inline constexpr std::size_t piece_size = std::size_t{1} << 20;

/// Of a file that is to replace another once it is whole.
inline constexpr std::string_view partial_suffix = ".troupe-partial";

struct LogName {
  JobId job;
  std::uint32_t attempt;
  std::uint32_t rank;

  friend auto operator<=>(const LogName&, const LogName&) = default;
};

/// Holds a run's plugins, or its pickled function, while it runs, each under its SHA-256.
inline constexpr const char* plugins_folder = "plugins";

/// Holds a pb::Activity, for a run of actors or of Python.
inline constexpr const char* activity_file = "activity";

/// Within a run's folder. Attempt 0 is what a training's objective has printed, in all attempts.
std::string log_path(const LogName& name);
std::optional<LogName> parse_log_path(const std::string& path);

/// Where a trial's memory checkpoints are, each in a folder whose name sorts by age; and where its
/// `checkpoint_dir` is copied to.
std::string saves_path(JobId job);
std::string save_name(const pb::SavedState& save);
std::string mirror_path(JobId job);
/// Where that output is kept while later stages start from it.
std::string origin_path(const pb::Origin& origin);

/// Holds links to the files of a run's `inputs` while it goes on.
inline constexpr const char* inputs_folder = "inputs";
/// Another version of the input gets another path.
std::string input_path(const pb::PinnedInput& input);

/// With no path.
pb::FileEntry entry_for(const struct stat& status);
inline bool is_link(const pb::FileEntry& entry) { return !entry.link().empty(); }
/// For a copy of that file, before the umask.
mode_t mode_of(const pb::FileEntry& file);
/// Gives a copy the time at which the file was written, unless that is unknown.
bool set_time(const Fd& copy, const pb::FileEntry& file);

/// Relative, with no empty, "." or ".." part.
bool is_plain_path(std::string_view path);

/// Creates the folders on the way, and follows no link. The piece may itself be a link.
Result<> write_piece(const Path& root, const pb::FilePiece& piece);
Result<> write_link(const Path& root, const pb::FileEntry& link);

/// The pieces, and then the deletions. `root` is the run's folder.
Result<> write_files(const Path& root, const pb::WriteFiles& request);
/// Up to `piece_size` bytes of a file whose real place is below `root`, and the file's size.
Result<std::pair<std::string, std::uint64_t>> read_piece(const Path& root, const std::string& path,
                                                         std::uint64_t offset,
                                                         std::uint64_t most = piece_size);

struct Listing {
  /// For a faithful copy: the entries have times, and a link that stays below the listed path is
  /// listed as a link.
  bool as_is = false;
  std::vector<pb::FileEntry> entries;
  /// Links that lead out of the root, nowhere, or round in a circle; sockets and their like.
  std::vector<std::string> left_out;
};

/// Adds `path`, which may be "" for the root, and all below it that `wanted` accepts by name. Any
/// other link that stays below the root counts as what it points to.
Result<> list_below(const Path& root, const std::string& path, Listing& listing,
                    const std::function<bool(const Path&)>& wanted = nullptr);

/// The entries of `folder` below `root` that sort after `after`, as many as suit one message.
Result<pb::FileList> list_page(const Path& root, const std::string& folder,
                               const std::string& after);

}  // namespace troupe
