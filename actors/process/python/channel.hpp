#pragma once

#include <nlohmann/json.hpp>

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "actors/base/files.hpp"

namespace troupe {

/// A connection to a Python process, over which both ends send JSON objects as the frames of
/// frames.hpp. The other end is `Channel` in apps/python/troupe/_channel.py.
class PythonChannel {
public:
  PythonChannel() = default;
  explicit PythonChannel(Fd socket) : socket_(std::move(socket)) {}

  /// For poll. It is -1 once the other end has gone.
  [[nodiscard]] int fd() const { return socket_.get(); }
  [[nodiscard]] bool is_open() const { return static_cast<bool>(socket_); }

  /// If the other end has gone, `receive` finds that out.
  void send(const nlohmann::json& message, std::span<const int> descriptors = {}) const;

  /// Reads once without waiting, and returns the messages that this has completed. Anything that is
  /// not a frame closes the channel, and the error quotes it.
  Result<std::vector<nlohmann::json>> receive();

private:
  Fd socket_;
  std::string unfinished_;
};

/// A named socket at which a job's Python processes connect. It has no file, and admits only
/// processes of this user.
class PythonListener {
public:
  struct Request {
    /// Null where a process sent something that is not a frame.
    nlohmann::json message;
    std::shared_ptr<const PythonChannel> sender;
  };

  /// Opens it, unless it is open. Returns its name.
  Result<std::string> open();
  /// Is readable while `receive` has something to do.
  [[nodiscard]] int fd() const { return poller_.get(); }

  /// What has arrived from all processes, in the order in which they sent it.
  std::vector<Request> receive();

private:
  [[nodiscard]] bool watch(int descriptor) const;
  void admit_callers();

  std::string name_;
  Fd socket_;
  Fd poller_;
  std::map<int, std::shared_ptr<PythonChannel>> channels_;
};

}  // namespace troupe
