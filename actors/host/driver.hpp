#pragma once

#include "troupe/registry.hpp"

namespace troupe {

/// The Owner of a run with an `actor` section: it runs the user's driver on a thread of its own, or
/// stands by for a client or a detached actor. Its params are `pb::OwnerParams`, and its owner is a
/// RunHost.
inline constexpr const char* driver_type = "troupe.driver";

void register_driver(Registry& registry);

}  // namespace troupe
