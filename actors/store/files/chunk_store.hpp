#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "actors/base/files.hpp"

namespace troupe {

/// What a file takes on most disks is a multiple of this.
inline constexpr std::uint64_t block_size = 4096;
constexpr std::uint64_t in_whole_blocks(std::uint64_t bytes) {
  return (bytes + block_size - 1) / block_size * block_size;
}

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

  /// Deletes those that have been unused the longest, and returns how much of the disk the rest
  /// take.
  std::uint64_t trim(std::uint64_t max_bytes) const;  // NOLINT(modernize-use-nodiscard)
  /// Deletes all others, except those used since `used_since`, in seconds since 1970, and the most
  /// recently used of `cached`. Those may take a quarter of the room that the disk has for them.
  void keep_only(const std::set<std::string>& digests, const std::set<std::string>& cached,
                 std::optional<double> used_since) const;

private:
  [[nodiscard]] Path file_of(const std::string& digest) const;

  Path folder_;
};

}  // namespace troupe
