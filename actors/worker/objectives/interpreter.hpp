#pragma once

#include <nlohmann/json.hpp>

#include <functional>
#include <string>

#include "actors/runtime/process/program.hpp"

namespace troupe {

/// A long-lived Python process that runs python_worker.py. Requests and replies are lines of JSON
/// on a socket of their own, so nothing that user code prints can disturb them.
class Interpreter {
public:
  /// Asked again whenever it seems to have passed, as it may move while a request makes progress.
  using Deadline = std::function<Instant()>;

  explicit Interpreter(const Workplace& workplace) : workplace_(workplace), program_(workplace) {}
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;
  ~Interpreter() { close(); }

  /// `memory` becomes descriptor 4. Without a `command`, uses the first python3 that has numpy.
  Result<> start(const std::string& command, int memory, Instant deadline);
  [[nodiscard]] bool alive();

  /// An exception in Python is `Fault::failed`. After `Fault::lost` the interpreter is gone, and
  /// `timed_out` tells why.
  Result<nlohmann::json> call(const nlohmann::json& request, const Deadline& deadline);
  [[nodiscard]] bool timed_out() const { return timed_out_; }

  /// Lets Python exit by itself, so that its atexit handlers run.
  void close();

private:
  Result<> launch(const std::string& command, int memory, Instant deadline);
  Result<nlohmann::json> next_reply(const Deadline& deadline);

  const Workplace& workplace_;
  Program program_;
  Fd socket_;
  bool timed_out_ = false;
};

}  // namespace troupe
