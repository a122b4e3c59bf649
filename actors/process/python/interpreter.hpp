#pragma once

#include <nlohmann/json.hpp>

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "actors/process/program.hpp"
#include "actors/process/python/channel.hpp"

namespace troupe {

/// A long-lived Python process that runs apps/python/troupe/_host.py. Requests and replies have a
/// channel of their own, so nothing that user code prints can disturb them.
class Interpreter {
public:
  /// A function, since a request that makes progress moves its own deadline.
  using Deadline = std::function<Instant()>;

  /// A module of that package with a class `Role`, which is built from the settings and the
  /// descriptors. Its methods can then be called.
  struct Role {
    /// The Python to run. If it is empty, the first python3 on PATH that will do.
    std::string command;
    std::string_view module;
    nlohmann::json settings;
    std::vector<int> descriptors = {};
    bool needs_numpy = false;
  };

  explicit Interpreter(const Workplace& workplace) : workplace_(workplace), program_(workplace) {}
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;
  ~Interpreter() { close(); }

  Result<> start(const Role& role, Instant deadline);
  [[nodiscard]] bool alive();

  /// An exception in Python is `Fault::failed`. After `Fault::lost` the interpreter is gone, and
  /// `timed_out` tells why.
  Result<nlohmann::json> call(std::string_view method, const nlohmann::json& arguments,
                              const Deadline& deadline);
  [[nodiscard]] bool timed_out() const { return timed_out_; }

private:
  Result<> launch_any(const Role& role, Instant deadline);
  Result<> launch(const std::string& command, bool needs_numpy, Instant deadline);
  Result<nlohmann::json> next_reply(const Deadline& deadline);
  /// Lets Python exit by itself, so that its atexit handlers run.
  void close();

  const Workplace& workplace_;
  Program program_;
  PythonChannel channel_;
  bool timed_out_ = false;
};

/// Keys of a part's params, each with the `file.py:name` or `package.module:name` that it holds.
using PythonReferences = std::vector<std::pair<std::string, std::string>>;

Result<> check_python_reference(const std::string& key, const std::string& reference);
/// The files that they name, and their modules if those are in `folder`.
std::vector<Source> python_sources(const Path& folder, const PythonReferences& references);

}  // namespace troupe
