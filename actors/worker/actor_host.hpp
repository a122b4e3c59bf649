#pragma once

#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

/// The pool member that runs users' actors, each on a thread of its own.
inline constexpr const char* actor_host_type = "troupe.actor_host";

ActorHost spawn_actor_host(Services& services);
void register_actor_host(Registry& registry);

}  // namespace troupe
