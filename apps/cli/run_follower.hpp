#pragma once

#include <functional>

#include "apps/cli/commands.hpp"
#include "apps/reports/trials.hpp"

namespace troupe {

/// What differs between the commands that submit a run.
struct FollowHooks {
  /// Gets the host its coordinator.
  std::function<Result<>()> reach;
  /// Each time that the run has been stored, or found.
  std::function<void(const pb::Admission&)> admitted = [](const pb::Admission&) {};
  /// Once an embedded coordinator admits other nodes.
  std::function<Result<>()> opened = [] { return Result<>(); };
  std::function<void(Signal)> on_signal = [](Signal) {};
  /// Also at the end.
  std::function<void(const pb::Run&)> on_progress = [](const pb::Run&) {};
  /// Whenever a search's trials have changed, and at its end.
  std::function<void(const pb::Run&, const Trials&)> on_trials = [](const pb::Run&, const Trials&) {
  };
  /// The job's output reaches the console by another way, and is all that goes to stdout.
  bool quiet = false;
  /// Completes "To resume, run ...".
  std::string to_resume = "the same command again";
};

Path folder_for(const RunOptions& options, const pb::RunSpec& spec);

/// Submits one experiment and follows it to its end.
Result<int> follow_run(Process& process, CoordinatorClient& client, const EndpointOptions& endpoint,
                       const RunOptions& options, Submission submission, FollowHooks hooks);

/// For --dry-run. `machines` is what the pool would hand to another system.
int show_settings(Process& process, const pb::RunSpec& spec, const std::string& machines = "");

}  // namespace troupe
