#pragma once

#include <memory>

#include "actors/base/files.hpp"
#include "messages/wire.pb.h"
#include "troupe/registry.hpp"

namespace troupe {

/// Where runs outlive their coordinator. Every call blocks until its change is durable.
class RunStore {
public:
  virtual ~RunStore() = default;

  /// Starts, resumes or extends a run, or refuses to.
  virtual Result<pb::OpenedRun> open(const pb::OpenRun& request) = 0;
  /// What a trainer or a driver of an open run starts from. Later metrics are dropped.
  virtual Result<pb::Checkpoint> take_checkpoint(const std::string& id) = 0;
  virtual Result<pb::Saved> save(const pb::SaveProgress& progress) = 0;
  virtual Result<> close(const pb::Run& run) = 0;
  virtual Result<> save_trials(const pb::SaveTrials& changes) = 0;
  /// Takes a brief record. Does nothing if the run has ended meanwhile.
  virtual Result<> save_summary(const pb::Run& run) = 0;
  virtual Result<> set_drained(const pb::Drain& drain) = 0;
  virtual Result<pb::Recalled> recall() = 0;
  virtual Result<pb::RunList> list(const pb::ListRuns& request) = 0;
  virtual Result<pb::TrialPage> list_trials(const pb::ListTrials& request) = 0;
  /// Deletes the run and its folder. Returns the snapshots that other runs still use.
  virtual Result<pb::KeepChunks> remove(const std::string& id) = 0;
};

/// Keeps runs under `folder`, which it creates, and locks against every other process. If another
/// has the lock, the error ends with `advice`.
Result<std::unique_ptr<RunStore>> open_disk_store(
    const Path& folder, const Registry& registry,
    std::string_view advice = "wait for it to end, or choose another --dir");

}  // namespace troupe
