#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "actors/node/private_folders.hpp"

namespace troupe {

/// Copies of runs' `inputs`, for a node that cannot see the coordinator's disk. All the trials of a
/// run share one copy. Any thread may use it.
class InputCache {
public:
  /// The copies are places in `work`, which stay locked for as long as they are kept.
  InputCache(Path work, PlaceLocks& places) : work_(std::move(work)), places_(places) {}

  /// Downloads that folder of the run, unless it is here. The copy stays while the result is held.
  Result<std::shared_ptr<const Path>> fetch(const ArtifactCalls& artifacts, const std::string& run,
                                            const std::string& folder);
  /// Deletes the copies that nothing has held for so long.
  void expire(Duration idle);

private:
  struct Copy {
    Path place;
    /// Held while it is being downloaded.
    std::mutex filling;
    bool whole = false;
    Instant last_held;
  };

  Path work_;
  PlaceLocks& places_;
  std::mutex mutex_;
  std::map<Path, std::shared_ptr<Copy>> copies_;
};

}  // namespace troupe
