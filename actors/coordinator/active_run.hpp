#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "actors/experiment/run_record.hpp"
#include "actors/interfaces.hpp"
#include "actors/runtime/promise.hpp"
#include "troupe/registry.hpp"

namespace troupe {

/// What it takes to start a run that the store has opened.
struct RunStart {
  pb::StartJob job;
  /// The plugins, by their SHA-256.
  std::map<std::string, std::string> libraries;
};

/// A run from its submission until its end is stored.
struct ActiveRun {
  /// Without an id while the run is being opened. It follows the run's progress.
  pb::Run record;
  /// Kept until the runs that it comes after have succeeded.
  std::shared_ptr<RunStart> setup;
  /// The job manager has it.
  bool started = false;
  /// Set when the run starts.
  Autoscaler autoscaler;
  std::vector<Watcher> watchers;
  std::optional<pb::StopRun> stop;
  std::vector<Answer<pb::RunEnded>> awaiting_end;
  /// Submissions of the same name that came while it was being opened or stopped.
  std::vector<std::function<void()>> deferred;
  bool summary_due = false;
  /// What last kept its pool from getting a worker.
  std::string pending_reason;
  /// Why its own machines are slow to come, in their system's words.
  std::string machine_delay;
  /// Made once, since the whole spec may be large and never changes.
  std::optional<pb::RunSpec> brief_spec;

  /// The record as users see it, with `machine_delay` in its reason for waiting.
  [[nodiscard]] pb::Run shown() const;
  /// The same, as `brief_of` gives it.
  pb::Run brief();

  template <class Self, class Message>
  void relay(Self& self, const Message& message) const {
    for (const Watcher& watcher : watchers) {
      self.send(watcher, message);
    }
  }

  void follow(const pb::Progress& progress) {
    apply_progress(progress, record);
    if (progress.has_totals() || progress.has_actors()) {
      record.set_waiting(pending_reason = progress.workers() == 0 ? pending_reason : "");
    }
  }
};

/// By series, since only one version of a name runs at a time.
using ActiveRuns = std::map<std::string, ActiveRun>;

ActiveRun* find_by_id(ActiveRuns& runs, const std::string& id);
/// False for a machine that outlives its run, so that it runs out of patience.
bool is_wanted(const ActiveRuns& runs, const pb::NodeInfo& node);
/// The series of the run that the request means.
Result<std::string> find_by_name(const ActiveRuns& runs, const pb::StopRun& request);
/// Fails if that run has not ended, or another still comes after it.
Result<> check_removable(const ActiveRuns& runs, const std::string& id);
/// Fails unless the submission is of the same run, unchanged.
Result<> check_followable(const pb::Run& run, const pb::Submit& request, const Registry& registry);

}  // namespace troupe
