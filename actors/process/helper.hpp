#pragma once

// Helpers are copies of this program started in a special role, such as a keeper or a worker
// process. Each exchanges frames with its parent over a socket.

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "actors/base/files.hpp"
#include "actors/net/frames.hpp"

namespace troupe {

struct Helper {
  pid_t pid = -1;
  Fd socket;
};

/// Says that this program's `main` knows the helpers' roles. Until then no copy is started, since a
/// user's program that has only connected to a cluster would run its own `main` again.
void allow_copies();

/// Starts this program again in a session of its own, out of reach of a terminal's signals. It
/// reads nothing, and prints to `output`. `socket`, if given, is what `take_parent_socket` finds.
Result<pid_t> start_copy(std::vector<std::string> arguments, int output, int socket = -1);

/// Starts `troupe ROLE` in that way.
Result<Helper> start_helper(std::string_view role);

/// In a helper: its end of the socket.
Result<Fd> take_parent_socket();

}  // namespace troupe
