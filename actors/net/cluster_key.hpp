#pragma once

#include <string>

#include "actors/base/files.hpp"

namespace troupe {

/// The secret that admits a node. Whoever holds it can run commands on every node of the cluster.
struct ClusterKey {
  /// The SHA-256 of the file's text, less surrounding blank space.
  std::string secret;

  static Result<ClusterKey> of(std::string_view text, const std::string& source);
  static Result<ClusterKey> load(const Path& file);
  /// Creates the file, readable by its owner alone, unless it exists.
  static Result<ClusterKey> load_or_create(const Path& file);
};

}  // namespace troupe
