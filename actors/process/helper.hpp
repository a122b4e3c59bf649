#pragma once

// Helpers are copies of this program started in a special role, such as a keeper or a worker
// process. Each talks to its parent over a socket.

#include <google/protobuf/message_lite.h>
#include <sys/types.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "actors/base/files.hpp"

namespace troupe {

struct Helper {
  pid_t pid = -1;
  Fd socket;
};

/// Starts this program again in a session of its own, out of reach of a terminal's signals. It
/// reads nothing, and prints to `output`. `socket`, if given, is what `take_parent_socket` finds.
Result<pid_t> start_copy(std::vector<std::string> arguments, int output, int socket = -1);

/// Starts `troupe ROLE` in that way.
Result<Helper> start_helper(std::string_view role);

/// In a helper: its end of the socket.
Result<Fd> take_parent_socket();

/// Sends a length and the message, with descriptors attached. False if the other end is gone.
bool send_message(int socket, const google::protobuf::MessageLite& message,
                  std::span<const int> descriptors = {});

/// The same, for a peer that knows no Protobuf.
bool send_bytes(int socket, std::string bytes, std::span<const int> descriptors);

/// Blocks for the next message and reads no further. False if the other end is gone.
bool receive_message(int socket, google::protobuf::MessageLite& message,
                     std::vector<Fd>* descriptors = nullptr);

}  // namespace troupe
