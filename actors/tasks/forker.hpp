#pragma once

#include <nlohmann/json.hpp>

#include "actors/process/program.hpp"
#include "actors/process/python/channel.hpp"

namespace troupe {

/// A warm interpreter, which runs apps/python/troupe/_forker.py and forks workers. It has imported
/// no user code, so each worker begins as a new process would.
class Forker {
public:
  /// `python` has the script's `executable` and `version`. One that cannot be run is bad input.
  Result<> start(const nlohmann::json& python, const Path& folder);
  /// `streams` are the worker's socket, stdout and stderr.
  Result<> fork(nlohmann::json request, std::span<const int> streams);
  [[nodiscard]] PythonChannel& channel() { return channel_; }
  /// Once the channel has closed.
  std::string explain_end();
  /// After that: whether it was the machine that ended it, and not something about this Python.
  [[nodiscard]] bool was_starved() const;
  /// Whether it has ever forked.
  bool has_worked = false;

private:
  Workplace workplace_;
  Program program_{workplace_};
  PythonChannel channel_;
  Path scratch_;
};

}  // namespace troupe
