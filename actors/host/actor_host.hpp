#pragma once

#include <memory>

#include "actors/host/access.hpp"
#include "actors/runtime/services.hpp"

namespace troupe {

/// The pool member that runs users' actors in a worker process.
inline constexpr const char* actor_host_type = "troupe.actor_host";

struct HostSetup {
  enum class Role : std::uint8_t { worker, main, guest };

  Role role = Role::worker;
  std::shared_ptr<HostSite> site = {};
  /// By default, the process's.
  std::shared_ptr<const Registry> registry = {};
  /// For a main host, its own service, if it has one. For a guest, that of the run that it visits.
  Service service = {};
  /// For a main host: the id of its run.
  std::string run = {};
};

/// The host ends when it is sent an exit. A guest also ends with the service.
std::shared_ptr<HostAccess> spawn_actor_host(Services& services, HostSetup setup);

void register_actor_host(Registry& registry);

}  // namespace troupe
