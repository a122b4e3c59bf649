#pragma once

#include "actors/coordinator/host.hpp"
#include "apps/reports/console.hpp"

namespace troupe {

/// What every command shares: the console, the signals, the node, and one way out.
class Process {
public:
  Process(Registry registry, bool json);

  /// Plugins may be loaded into it until the node starts.
  Registry& registry() { return registry_; }
  Console& console() { return console_; }
  Inbox& inbox() { return inbox_; }
  /// Starts the node. From here on SIGINT, SIGTERM, SIGHUP and `more_signals` arrive in the inbox.
  Result<Host*> start_host(const std::vector<int>& more_signals = {},
                           std::optional<double> link_timeout = {});

  void before_exit(std::function<void()> callback) { before_exit_ = std::move(callback); }
  void remove_at_exit(Path folder) { scratch_ = std::move(folder); }

  /// Reports an error if there is one, stops the node, and ends the process.
  [[noreturn]] void exit(const Result<int>& outcome);

private:
  Registry registry_;
  Console console_;
  Inbox inbox_;
  Path scratch_;
  std::function<void()> before_exit_;
  Host* host_ = nullptr;
};

/// The shell's convention for a process that a signal ended.
inline int exit_status_for(Signal signal) { return 128 + signal.number; }

}  // namespace troupe
