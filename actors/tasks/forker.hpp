#pragma once

#include <nlohmann/json.hpp>

#include "actors/process/program.hpp"
#include "actors/process/python/channel.hpp"

namespace troupe {

/// A warm interpreter, which runs apps/python/troupe/_forker.py and forks workers. It has imported
/// no user code, so each worker begins as a new process would.
class Forker {
public:
  /// `python` has the script's `executable` and `version`.
  Result<> start(const nlohmann::json& python, const Path& folder);
  /// `streams` are the worker's socket, stdout and stderr.
  void fork(nlohmann::json request, std::span<const int> streams);
  [[nodiscard]] PythonChannel& channel() { return channel_; }
  /// Once the channel has closed.
  std::string explain_end();
  /// Whether it has ever forked.
  bool has_worked = false;

private:
  Workplace workplace_;
  Program program_{workplace_};
  PythonChannel channel_;
  Path scratch_;
};

}  // namespace troupe
