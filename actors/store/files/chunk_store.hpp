#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "actors/base/files.hpp"

namespace troupe {

/// Pieces of files, each in a file named by its SHA-256. Any threads and processes may share one.
/// Other users cannot read it, as any chunk may be part of a private file.
class ChunkStore {
public:
  explicit ChunkStore(Path folder) : folder_(std::move(folder)) {}

  // These two count as a use of the chunk.
  [[nodiscard]] bool has(const std::string& digest) const;
  /// A damaged chunk is deleted, and so missing.
  [[nodiscard]] std::optional<std::string> get(const std::string& digest) const;

  Result<> put(std::string_view chunk) const;
  /// Makes all that was put durable.
  Result<> sync() const;

  /// Deletes those that have been unused the longest.
  void trim(std::uint64_t max_bytes) const;
  /// Deletes all others, except those used within `recent`: a submission may be about to name them.
  void keep_only(const std::set<std::string>& digests, Duration recent) const;

private:
  [[nodiscard]] Path file_of(const std::string& digest) const;

  Path folder_;
};

}  // namespace troupe
