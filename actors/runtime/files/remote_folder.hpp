#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "actors/runtime/files/snapshot.hpp"
#include "messages/wire.pb.h"

namespace troupe {

/// A depot, behind calls that block.
struct DepotCalls {
  std::function<Result<pb::FileList>(const pb::ListFiles&)> list;
  std::function<Result<pb::Chunk>(const pb::ReadFile&)> read;
  std::function<Result<pb::Done>(const pb::WriteFiles&)> write = {};
  FetchChunks fetch = {};
};

/// All below `folder` in a run's folder, by path.
Result<std::vector<pb::FileEntry>> list_all(const DepotCalls& depot, const std::string& run,
                                            const std::string& folder);

/// For whoever can reach the run's folder directly. It has no `fetch`.
DepotCalls depot_at(const Path& run_folder);

/// Copies the depot's file `entry` to `path` below `root`, where it appears whole or not at all.
Result<> download_file(const DepotCalls& depot, const std::string& run, const pb::FileEntry& entry,
                       const Path& root, const std::string& path);

/// Sends `entry.size()` bytes of `source` as the file `entry`, and returns the piece that will make
/// it appear.
Result<pb::FilePiece> upload_unfinished(const DepotCalls& depot, const std::string& run,
                                        const pb::FileEntry& entry, int source);

/// A local stand-in for one folder of a run. `root` stands for the run's folder.
class RemoteFolder {
public:
  RemoteFolder(std::string run, std::string folder, Path root)
      : run_(std::move(run)), folder_(std::move(folder)), root_(std::move(root)) {}

  [[nodiscard]] Path here() const { return root_ / folder_; }

  Result<> download(const DepotCalls& depot);
  /// Only what has changed since, so that one node does not undo another's work. Returns what it
  /// had to leave out.
  Result<std::vector<std::string>> upload(const DepotCalls& depot);

private:
  std::string run_;
  std::string folder_;
  Path root_;
  std::map<std::string, std::filesystem::file_time_type> downloaded_;
};

}  // namespace troupe
