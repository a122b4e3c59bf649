#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "troupe/time.hpp"

namespace caf {
class actor_system;
class execution_unit;
}  // namespace caf

namespace troupe {

/// Runs jobs that block or compute, one at a time and in order, away from CAF's scheduler.
/// Destroying it does not wait, and jobs already posted still run.
class Executor {
public:
  virtual ~Executor() = default;
  virtual void post(std::function<void()> job) = 0;
};

class Executors {
public:
  virtual ~Executors() = default;
  virtual std::unique_ptr<Executor> make(caf::actor_system& system, const std::string& name) = 0;
};

/// Gives each executor a thread.
class Threads final : public Executors {
public:
  std::unique_ptr<Executor> make(caf::actor_system& system, const std::string& name) override;

  /// Waits for every executor to be destroyed and to finish its jobs. False if `limit` came first.
  bool wait_for_all(Duration limit);

private:
  struct ThreadCount {
    std::mutex mutex;
    std::condition_variable changed;
    std::size_t running = 0;
  };

  std::shared_ptr<ThreadCount> census_ = std::make_shared<ThreadCount>();
};

/// Within a job on one of those threads: a place to run the actors that the job wakes. Else null.
caf::execution_unit* current_execution_unit();

}  // namespace troupe
