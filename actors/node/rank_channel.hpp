#pragma once

#include <sys/un.h>

#include <optional>
#include <string>
#include <string_view>

#include "actors/base/files.hpp"

namespace troupe {

/// Where the Python package in a job's process reaches its node: a datagram socket without a file,
/// which listens to this user alone.
class RankChannel {
public:
  /// Opens it, unless it is open. Returns its name.
  Result<std::string> open();
  [[nodiscard]] int fd() const { return socket_.get(); }

  /// Nothing if none is waiting.
  std::optional<std::string> receive();
  /// To the sender of the latest message, with a descriptor unless that is -1.
  void answer(std::string_view text, int descriptor = -1);

private:
  Fd socket_;
  std::string name_;
  sockaddr_un sender_ = {};
  unsigned sender_size_ = 0;
};

}  // namespace troupe
