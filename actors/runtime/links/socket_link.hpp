#pragma once

#include "actors/runtime/links/handshake.hpp"
#include "actors/runtime/links/link.hpp"

namespace troupe {

LinkPtr make_socket_link(caf::actor_system& system, Peer peer);

}  // namespace troupe
