#pragma once

#include <utility>

#include "actors/runtime/caf.hpp"

namespace troupe {

/// Given no argument, CAF 0.17 would dereference a null pointer to an empty tuple.
template <class Body>
caf::actor spawn_function(caf::actor_system& system, Body body) {
  return system.spawn<caf::hidden>(
      [body = std::move(body)](caf::event_based_actor* self, int /*unused*/) { return body(self); },
      0);
}

}  // namespace troupe
