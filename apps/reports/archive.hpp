#pragma once

#include <memory>
#include <string>
#include <vector>

#include "actors/store/files/remote_folder.hpp"
#include "apps/reports/console.hpp"
#include "apps/reports/trials.hpp"
#include "troupe/registry.hpp"

namespace troupe {

class CoordinatorClient;

/// Where a command finds runs: at a coordinator, or in the folders of embedded runs.
class Archive {
public:
  virtual ~Archive() = default;

  /// Brief records, from the latest back.
  virtual Result<std::vector<pb::Run>> list() = 0;
  /// A brief record. A name means the user's latest run of that name.
  virtual Result<pb::Run> find(const std::string& name) = 0;
  /// A name for `find` that means this run alone. Several folders may hold the same id.
  [[nodiscard]] virtual std::string key_of(const pb::Run& run) const { return run.id(); }
  /// Replaces a brief record with the whole one.
  virtual Result<> complete(pb::Run& run) = 0;
  virtual TrialPages trials_of(const pb::Run& run) = 0;
  virtual ArtifactCalls files_of(const pb::Run& run) = 0;
  /// Returns the run once it has ended.
  virtual Result<pb::Run> cancel(const std::string& name) = 0;
  /// The same, without waiting. The request may be lost.
  virtual void begin_to_cancel(const pb::Run& run) = 0;
  virtual Result<> remove(const pb::Run& run) = 0;
  /// Frees the chunks that only the removed runs used.
  virtual Result<> tidy() = 0;

  /// Gets all that a report of the run needs: it completes the record, and reads the trials.
  Result<Trials> load(pb::Run& run);
};

TrialPages trials_at(CoordinatorClient& client);

/// If the coordinator is this process's `own`, files are read without troubling it.
std::unique_ptr<Archive> coordinator_archive(CoordinatorClient& client, bool own = false);
/// `given` may be a store, a folder of stores, or one run's folder within a store. Stores that come
/// to be there later count too.
Result<std::unique_ptr<Archive>> archive_in(const Path& given, const Registry& registry);
std::unique_ptr<Archive> folder_archive(std::vector<Path> stores, const Registry& registry);

}  // namespace troupe
