#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/time.hpp"

namespace troupe {

class ActorPool;

using Path = std::filesystem::path;
/// NAME=VALUE entries.
using Environment = std::vector<std::string>;

/// Tells blocking work, from another thread, that its result is no longer wanted.
class Cancellation {
public:
  Cancellation();
  Cancellation(const Cancellation&) = delete;
  Cancellation& operator=(const Cancellation&) = delete;
  ~Cancellation();

  void request();
  [[nodiscard]] bool requested() const { return requested_; }
  /// Becomes readable on request, so that it can be polled beside other descriptors.
  [[nodiscard]] int fd() const { return event_; }

private:
  std::atomic<bool> requested_ = false;
  int event_;
};

/// What an objective or a schedule is given to work with. It outlives them.
struct Workplace {
  /// Where the experiment's relative paths start.
  Path folder;
  /// For the programs that they start.
  Environment environment;
  /// The limit for one evaluation.
  std::optional<Duration> timeout;
  Cancellation cancellation;
  /// Takes what user code printed, for the run's log.
  std::function<void(std::string_view)> print = [](std::string_view) {};
  /// Takes the path of an interpreter that runs user code, for the run's record.
  std::function<void(std::string_view)> note_interpreter = [](std::string_view) {};
  /// The run's pool. Only a schedule that `blocks` has it.
  ActorPool* pool = nullptr;
};

/// A file whose content decides a run's result, and the key of a part's `params` that names it.
struct Source {
  std::string key;
  Path path;
};

}  // namespace troupe
