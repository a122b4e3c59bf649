#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "apps/cli/commands.hpp"

namespace troupe {

/// The runs in --dir, or at --coordinator. Without either, those of ./troupe-runs if the one that
/// is wanted is there, and else those of this machine's coordinator.
class Records {
public:
  /// What the command is about to do, which bears on where it looks and on how it connects.
  enum class Use : std::uint8_t { any_run, active_run, following };

  Records(Process& process, EndpointOptions endpoint)
      : process_(process), endpoint_(std::move(endpoint)) {}

  Result<> open(const RecordOptions& options, Use use = Use::any_run);

  Archive* operator->() { return archive_.get(); }
  std::unique_ptr<Archive> take() { return std::move(archive_); }

  /// Calls `step` with the run until that has ended and `step` has no more to do. This and `cancel`
  /// wait through a restart of the coordinator, unless a signal comes.
  Result<std::optional<Signal>> follow(pb::Run& run, const std::function<Result<bool>()>& step);
  /// Leaves the run's final record in `run`.
  Result<std::optional<Signal>> cancel(pb::Run& run);

  /// Asks the run's coordinator. An embedded one has a local socket, which its folder names.
  Result<> for_each_actor(const pb::Run& run,
                          const std::function<void(const pb::ActorList::Entry&)>& visit);
  /// The same.
  Result<> cancel_trial(const pb::Run& run, std::uint64_t trial);
  void fetch(pb::Run& run);

private:
  Result<std::optional<Signal>> reconnect();
  Result<> reach_coordinator_of(const pb::Run& run);

  Process& process_;
  EndpointOptions endpoint_;
  CoordinatorClient* client_ = nullptr;
  std::unique_ptr<Archive> archive_;
};

}  // namespace troupe
