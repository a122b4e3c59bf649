#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "actors/client/inbox.hpp"
#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

/// Starts the actor that passes on what `peer` tells this process, and that ends, with a
/// `Disconnected`, when `peer` does.
Client spawn_client(Services& services, const caf::actor& peer,
                    std::function<void(Event)> on_event);

}  // namespace troupe
