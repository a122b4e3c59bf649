#pragma once

#include <memory>
#include <string>
#include <vector>

#include "actors/store/files/remote_folder.hpp"
#include "troupe/registry.hpp"

namespace troupe {

class Host;

/// Where a command finds runs: at a coordinator, or in the folders of embedded runs.
class Archive {
public:
  virtual ~Archive() = default;

  /// From the latest back.
  virtual Result<std::vector<pb::Run>> list() = 0;
  /// A name means the user's latest run of that name.
  virtual Result<pb::Run> find(const std::string& name) = 0;
  virtual ArtifactCalls files_of(const pb::Run& run) = 0;
  /// Returns the run once it has ended.
  virtual Result<pb::Run> cancel(const std::string& name) = 0;
  virtual Result<> remove(const pb::Run& run) = 0;
};

/// If the coordinator is this process's `own`, files are read without troubling it.
std::unique_ptr<Archive> coordinator_archive(Host& host, bool own = false);
/// Of a store, of a folder of stores, or of the store that a run's folder is in.
Result<std::unique_ptr<Archive>> archive_in(const Path& given, const Registry& registry);
std::unique_ptr<Archive> folder_archive(std::vector<Path> stores, const Registry& registry);

/// An embedded run is cancelled once this file appears in its folder.
inline Path cancel_request_of(const pb::Run& run) { return Path(run.folder()) / "cancel"; }

}  // namespace troupe
