#pragma once

#include <functional>
#include <string>
#include <vector>

#include "actors/store/files/file_versions.hpp"
#include "actors/store/files/snapshot.hpp"
#include "messages/wire.pb.h"

namespace troupe {

/// An artifact store, behind calls that block.
struct ArtifactCalls {
  std::function<Result<pb::FileList>(const pb::ListFiles&)> list;
  std::function<Result<pb::Chunk>(const pb::ReadFile&)> read;
  std::function<Result<pb::Done>(const pb::WriteFiles&)> write = {};
  FetchChunks fetch = {};
  /// The run's folder, if these calls go to it directly.
  Path folder = {};
};

/// All below `folder` in a run's folder, by path.
Result<std::vector<pb::FileEntry>> list_all(const ArtifactCalls& artifacts, const std::string& run,
                                            const std::string& folder);

/// The whole of one file in a run's folder.
Result<std::string> read_whole(const ArtifactCalls& artifacts, const std::string& run,
                               const std::string& path);

/// For whoever can reach the run's folder directly. It has no `fetch`.
ArtifactCalls artifacts_at(const Path& run_folder);

/// Copies the artifact store's file `entry` to `path` below `root`, where it appears whole or not
/// at all.
Result<> download_file(const ArtifactCalls& artifacts, const std::string& run,
                       const pb::FileEntry& entry, const Path& root, const std::string& path);

/// Sends `entry.size()` bytes of `source` as the file `entry`, and returns the piece that will make
/// it appear.
Result<pb::FilePiece> upload_unfinished(const ArtifactCalls& artifacts, const std::string& run,
                                        const pb::FileEntry& entry, int source);

/// The files and folders below `folder` in a run's folder, by their paths within it.
Result<FileVersions> stored_versions(const ArtifactCalls& artifacts, const std::string& run,
                                     const std::string& folder);

/// Copies `files`, which come from `stored_versions`, into `local`.
Result<> download_files(const ArtifactCalls& artifacts, const std::string& run,
                        const std::string& folder, const FileVersions& files, const Path& local);

/// One node's part of a set of files that is published as a whole.
struct OutgoingPart {
  std::string run;
  pb::Delivery delivery;
  pb::Changes changes;
  /// For each of `changes.written`, a file that nothing will change any more.
  std::vector<Path> sources;
};

/// Writes the files through `artifacts`, and then tells `coordinator` that they are all there. If
/// that fails, what was written is deleted again. Fault::rejected means that another try would not
/// help.
Result<> deliver(const OutgoingPart& part, const ArtifactCalls& artifacts,
                 const ArtifactCalls& coordinator);

}  // namespace troupe
