#pragma once

// Tells code and configuration from other files by their names, and finds them below a folder.

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "actors/base/files.hpp"

namespace troupe {

/// A larger file is not searched for the names of others.
constexpr std::size_t largest_source = std::size_t{1} << 20;
/// The characters that the name of a variable or a module may have.
constexpr std::string_view name_characters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

/// Installed packages and the system's programs are not the experiment's.
bool is_installed(const Path& path);
/// False for an installed folder, and for one such as /tmp, whose other files are other people's.
bool may_hold_own_code(const Path& folder);

/// Whether an `import` of the folder's name may mean it. `wandb/`, say, only holds logs.
bool is_importable(const Path& folder);

bool is_named_like_output(const std::string& path);
bool is_code(const Path& file);
bool is_configuration(const Path& file);
/// A log, or a file in a folder that a tool such as Lightning, Hydra or W&B fills. `file` is
/// relative to `folder`.
bool is_log(const Path& folder, const Path& file);

/// A bounded number of the files below `folder` whose place or name says that they are data, such
/// as `data/a.bin` or `val.csv`, the nearest first. It passes over the paths in `skipped`.
std::vector<Path> find_data_files(const Path& folder, const std::set<Path>& skipped);

/// Searches folders for code and configuration. It gives up on those that hold much else and none
/// of that, so a data set beside the experiment costs little.
class SourceSearch {
public:
  /// It passes over these folders.
  explicit SourceSearch(std::set<Path> skipped) : visited_(std::move(skipped)) {}

  void add_root(const Path& folder) { visit(folder, true); }
  [[nodiscard]] const std::set<Path>& found() const { return found_; }

private:
  std::size_t visit(const Path& folder, bool is_root);

  std::set<Path> visited_;
  std::set<Path> found_;
};

}  // namespace troupe
