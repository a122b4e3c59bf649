#pragma once

// Tells code and configuration from other files by their names, and finds them below a folder.

#include <set>

#include "actors/base/files.hpp"

namespace troupe {

bool is_code(const Path& file);
bool is_configuration(const Path& file);
/// A log, or a file in a folder that a tool such as Lightning, Hydra or W&B fills. `file` is
/// relative to `folder`.
bool is_log(const Path& folder, const Path& file);

/// Searches folders for code and configuration. It gives up on those that hold much else and none
/// of that, so a data set beside the experiment costs little.
class SourceSearch {
public:
  /// It passes over these folders.
  explicit SourceSearch(std::set<Path> skipped) : visited_(std::move(skipped)) {}

  void add_root(const Path& folder);
  [[nodiscard]] const std::set<Path>& found() const { return found_; }

private:
  std::size_t visit(const Path& folder, bool is_root);

  std::set<Path> visited_;
  std::set<Path> found_;
};

}  // namespace troupe
