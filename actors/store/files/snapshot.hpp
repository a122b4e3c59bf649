#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "actors/store/files/chunk_store.hpp"
#include "messages/jobs.pb.h"

namespace troupe {

/// Whether this is something that nobody means by naming the folder above it: a virtual or conda
/// environment, a folder of runs, `.git` or `__pycache__`.
bool is_passed_over(const Path& path);

/// The files that `files:` names, by content. It knows where each chunk is, and holds none of them.
class Snapshot {
public:
  /// Patterns are relative to `folder`. One that starts with `!` leaves out what it matches, as in
  /// .gitignore. Nothing below `skipped` is taken.
  static Result<Snapshot> take(const Path& folder, const std::vector<std::string>& patterns,
                               const Path& skipped);

  [[nodiscard]] const pb::Tree& tree() const { return tree_; }
  [[nodiscard]] pb::FileList files() const;
  /// What a copy takes on a disk with blocks of 4 KiB.
  [[nodiscard]] std::uint64_t disk_size() const;
  /// What `tree` would be if none of the files were private.
  [[nodiscard]] pb::Tree plain_tree() const;

  /// Sends only the chunks that the other side lacks.
  Result<> upload(const std::function<Result<pb::Digests>(const pb::PutChunks&)>& put) const;

private:
  struct Origin {
    /// The file that holds the chunk. Empty for a chunk of the list of files itself.
    std::string path;
    std::uint64_t offset;
  };

  [[nodiscard]] Result<std::string> read(const std::string& digest) const;

  Path folder_;
  std::string list_;
  pb::Tree tree_;
  std::map<std::string, Origin> origins_;
};

/// Fetches chunks. It must return the first that is asked for, and may add the next ones.
using FetchChunks = std::function<Result<pb::Chunks>(const pb::Digests&)>;

/// Writes a private copy of the snapshot, by way of a cache that is kept to `cache_size`.
Result<> unpack(const pb::Tree& tree, const Path& target, const ChunkStore& cache,
                std::uint64_t cache_size, const FetchChunks& fetch);

}  // namespace troupe
