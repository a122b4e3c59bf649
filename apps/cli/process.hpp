#pragma once

#include <atomic>

#include "actors/client/coordinator_client.hpp"
#include "actors/coordinator/server.hpp"
#include "actors/node/worker_node.hpp"
#include "apps/reports/console.hpp"

namespace troupe {

/// What every command shares: the console, the signals, the actors' runtime, and one way out. It
/// may also become a coordinator, a node, or both.
class Process {
public:
  Process(Registry registry, bool json);

  /// Plugins may be loaded into it until `start`.
  Registry& registry() { return registry_; }
  Console& console() { return console_; }
  Inbox& inbox() { return inbox_; }
  /// Starts the runtime, and returns a client that has no coordinator yet. From here on SIGINT,
  /// SIGTERM, SIGHUP and `more_signals` arrive in the inbox.
  Result<CoordinatorClient*> start(const std::vector<int>& more_signals = {},
                                   std::optional<double> link_timeout = {});

  /// The first of those signals, for code that does not read the inbox.
  [[nodiscard]] std::optional<Signal> signal() const;

  // These need `start` first.
  Runtime& runtime() { return *runtime_; }
  /// The client then speaks to this coordinator.
  Result<> become_coordinator(const Path& folder, double lease_seconds);
  CoordinatorServer& coordinator() { return *coordinator_; }
  Result<WorkerNode*> become_node(const pb::NodeInfo& info, const Path& folder,
                                  std::uint64_t cache_size,
                                  std::shared_ptr<const OwnLaunch> launch = nullptr);

  void before_exit(std::function<void()> callback) { before_exit_ = std::move(callback); }
  /// It is called once the coordinator has saved its runs.
  void after_stopping(std::function<void()> callback) { after_stopping_ = std::move(callback); }
  void remove_at_exit(Path folder) { scratch_ = std::move(folder); }

  /// Reports an error if there is one, stops all that it has started, and ends the process. It
  /// waits for its output to be read, unless a signal comes and the reader has stalled.
  [[noreturn]] void exit(const Result<int>& outcome);

private:
  Registry registry_;
  Console console_;
  Inbox inbox_;
  std::atomic<int> signal_ = 0;
  Path scratch_;
  std::function<void()> before_exit_;
  std::function<void()> after_stopping_;
  Runtime* runtime_ = nullptr;
  std::unique_ptr<CoordinatorClient> client_;
  std::unique_ptr<CoordinatorServer> coordinator_;
  std::unique_ptr<WorkerNode> node_;
};

/// The shell's convention for a process that a signal ended.
inline int exit_status_for(Signal signal) { return 128 + signal.number; }

}  // namespace troupe
