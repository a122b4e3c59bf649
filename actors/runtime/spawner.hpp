#pragma once

#include <string_view>

#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

/// A kind of actor that a spawner can start, built from the params of one request.
class ActorType {
public:
  static constexpr std::string_view kind = "actor";

  virtual ~ActorType() = default;
  virtual caf::actor spawn(Services& services) = 0;
};

Spawner spawn_spawner(Services& services);

}  // namespace troupe
