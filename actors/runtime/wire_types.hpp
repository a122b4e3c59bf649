#pragma once

#include "actors/runtime/caf.hpp"

namespace troupe {

/// Lets every message of the interfaces that are used across links be sent and received by name.
void register_wire_types(caf::actor_system_config& config);

}  // namespace troupe
