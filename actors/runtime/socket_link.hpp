#pragma once

#include "actors/net/handshake.hpp"
#include "actors/runtime/link.hpp"

namespace troupe {

LinkPtr make_socket_link(caf::actor_system& system, Peer peer);

}  // namespace troupe
