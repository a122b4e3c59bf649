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
  /// The slow half of saving a checkpoint. Alone among these calls, it may be made on a second
  /// thread, as long as no other call touches that run's checkpoints meanwhile.
  virtual Result<> stage(const pb::SaveProgress& progress) = 0;
  /// Any checkpoint must have been staged.
  virtual Result<pb::Saved> save(const pb::SaveProgress& progress) = 0;
  virtual Result<> close(const pb::Run& run) = 0;
  /// From now on `open` returns this order to whoever takes the run up again.
  virtual Result<> save_stop(const pb::StopRun& stop) = 0;
  virtual Result<> save_trials(const pb::SaveTrials& changes) = 0;
  /// Takes a brief record. Does nothing if the run has ended meanwhile.
  virtual Result<> save_summary(const pb::Run& run) = 0;
  virtual Result<> set_drained(const pb::Drain& drain) = 0;
  virtual Result<pb::Recalled> recall() = 0;
  virtual Result<pb::RunList> list(const pb::ListRuns& request) = 0;
  virtual Result<pb::TrialPage> list_trials(const pb::ListTrials& request) = 0;
  /// Deletes the run and its folder.
  virtual Result<> remove(const std::string& id) = 0;
  /// Which runs have not ended, and which snapshots are worth keeping.
  virtual Result<pb::KeepChunks> list_needs() = 0;
  /// Mends the damage that calls have come upon, and replaces files that were deleted while they
  /// were in use. Returns whether there was anything to do.
  virtual Result<bool> repair() = 0;

  /// Calls `work` with this store, and once more if it has come upon damage that could be mended.
  template <class Work>
  std::invoke_result_t<Work, RunStore&> with_repairs(const Work& work) {
    std::ignore = repair();
    auto result = work(*this);
    return result || !repair().value_or(false) ? std::move(result) : work(*this);
  }
};

/// Keeps runs under `folder`, which it creates, and locks against every other process. If another
/// has the lock, the error ends with `advice`.
Result<std::unique_ptr<RunStore>> open_disk_store(
    const Path& folder, const Registry& registry,
    std::string_view advice = "wait for it to end, or choose another --dir");

}  // namespace troupe
