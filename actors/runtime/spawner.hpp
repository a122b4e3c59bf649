#pragma once

#include <functional>
#include <string_view>

#include "actors/interfaces.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

/// One of Troupe's own kinds of actor that a spawner can start, with the params of one request.
struct ActorType {
  static constexpr std::string_view kind = "internal";

  std::function<caf::actor(Services& services, const caf::actor& owner)> spawn;
};

/// The class's constructor takes the services, and then as many of the params and the owner as it
/// needs.
template <class Class, class Params>
void add_actor_type(Registry& registry, std::string_view name) {
  registry.add<ActorType, Params>(name, [](const Params& params) {
    return std::make_unique<ActorType>(ActorType{[params](
                                                     Services& services,
                                                     [[maybe_unused]] const caf::actor& owner) {
      if constexpr (std::is_constructible_v<Class, caf::actor_config&, Services&, Params,
                                            caf::actor>) {
        return caf::actor_cast<caf::actor>(services.system.spawn<Class>(services, params, owner));
      } else if constexpr (std::is_constructible_v<Class, caf::actor_config&, Services&, Params>) {
        return caf::actor_cast<caf::actor>(services.system.spawn<Class>(services, params));
      } else {
        return caf::actor_cast<caf::actor>(services.system.spawn<Class>(services));
      }
    }});
  });
}

Spawner spawn_spawner(Services& services);

}  // namespace troupe
