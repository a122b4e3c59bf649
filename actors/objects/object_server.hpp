#pragma once

#include <string>

#include "actors/base/files.hpp"

namespace troupe {

/// Starts this process's object store, unless it has one, and returns the name of its local socket.
/// It lives as long as the process, on threads of its own.
///
/// Processes of this user on this machine speak StoreRequests to it. Other nodes' stores read from
/// it over TLS, each object on a connection of its own, so that no heartbeat waits behind one.
Result<std::string> start_object_server(const Path& spill_folder);

}  // namespace troupe
