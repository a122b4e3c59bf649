#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "actors/base/files.hpp"
#include "actors/runtime/executor.hpp"
#include "messages/wire.pb.h"

namespace troupe {

inline constexpr std::string_view worker_process_role = "worker-process";

/// A worker process that has been asked for. Letting go of it does not end it.
class WorkerProcess {
public:
  virtual ~WorkerProcess() = default;
  /// Asks it to end, or with `force` kills it.
  virtual void stop(bool force) = 0;
};

/// How an agent starts worker processes. A simulation starts simulated nodes instead.
class Launcher {
public:
  /// Called once, from any thread, with words such as "was killed by SIGKILL".
  using OnExit = std::function<void(std::string how)>;

  virtual ~Launcher() = default;
  virtual std::shared_ptr<WorkerProcess> start(pb::ProcessSetup setup, OnExit on_exit) = 0;
};

/// Starts real child processes.
class ChildLauncher final : public Launcher {
public:
  /// Tells a new child, over its socket, how to reach the coordinator.
  using Introduce = std::function<void(pb::ProcessSetup& setup, Fd socket)>;

  ChildLauncher(caf::actor_system& system, Executors& executors, Introduce introduce)
      : system_(system), executors_(executors), introduce_(std::move(introduce)) {}

  std::shared_ptr<WorkerProcess> start(pb::ProcessSetup setup, OnExit on_exit) override;

private:
  caf::actor_system& system_;
  Executors& executors_;
  Introduce introduce_;
};

}  // namespace troupe
