#pragma once

#include <string>

#include "actors/store/files/folder.hpp"
#include "actors/store/files/remote_folder.hpp"

namespace troupe {

/// A file in a run's folder, which may be at a coordinator, and may be growing.
struct RunFile {
  [[nodiscard]] Result<pb::Chunk> read(std::uint64_t offset,
                                       std::uint64_t size = piece_size) const {
    pb::ReadFile request;
    request.set_run(run);
    request.set_path(path);
    request.set_offset(offset);
    request.set_size(size);
    return artifacts.read(request);
  }

  /// 0 if it has not been written yet.
  [[nodiscard]] std::uint64_t size() const {
    return read(0, 1).map(&pb::Chunk::total_size).value_or(0);
  }

  ArtifactCalls artifacts;
  std::string run;
  std::string path;
};

}  // namespace troupe
