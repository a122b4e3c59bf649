#pragma once

// What a standing coordinator does for its runs, and an embedded run's command must do itself.

#include <cstdint>

#include "actors/experiment/submission/imported_trials.hpp"
#include "apps/cli/commands.hpp"

namespace troupe {

/// Its `after` names runs in ./troupe-runs. This notes which those are now.
Result<> find_predecessors(Process& process, const Path& folder, pb::RunSpec& spec);
/// Whether all of them have succeeded. Fails if one will not.
Result<bool> predecessors_done(Process& process, const Path& folder, const pb::RunSpec& spec);
/// The runs that a run in `folder` may name: those in that folder, and those in ./troupe-runs.
std::unique_ptr<Archive> runs_around(Process& process, const Path& folder);
/// For `tune.from`.
Result<EarlierSearch> find_search(Archive& archive, const std::string& name);

/// The highest version that the run's name has in the folders beside `folder`, if that is in a
/// `troupe-runs`. Commands look for an id in all of those, so it must be new there too.
std::uint32_t last_version_nearby(const Path& folder, const pb::RunSpec& spec);

/// Runs the same command in the background, and returns once that has stored the run.
Result<int> detach_embedded(Process& process, const RunOptions& options, const Path& folder);

/// For appending. What a coordinator prints includes the dashboard's token.
Result<Fd> open_private_log(const Path& file);

/// In that background process: its link to the command that waits for it. Only the first answer
/// is sent.
class DetachedStart {
public:
  /// Completes `options` with what was kept off the command line.
  static Result<DetachedStart> take(RunOptions& options);

  void confirm(const pb::Admission& admission, const std::vector<std::string>& announcements);
  void refuse(const Error& error);

private:
  void answer(const pb::Detached& message);

  Fd socket_;
};

}  // namespace troupe
