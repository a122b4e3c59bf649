#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "actors/runtime/caf.hpp"
#include "actors/runtime/link.hpp"
#include "actors/runtime/services.hpp"
#include "troupe/time.hpp"

namespace troupe {

struct SystemOptions {
  /// A peer that sends nothing for this long, not even its heartbeat each second, is cut off.
  Duration link_timeout = 5s;
  /// Uses CAF's test scheduler and clock, which the caller then drives, and no threads or sockets.
  bool simulated = false;
  /// 20 bytes. Random unless a simulation needs the same ones each time.
  std::string id = {};
};

/// One actor system and its links to other nodes. Every method is safe from any thread.
class ActorSystem {
public:
  /// Whether silence on a link means that the peer is gone.
  enum class Liveness : std::uint8_t { by_heartbeat, by_closing };

  ActorSystem(const Registry& registry, Executors& executors, const SystemOptions& options = {});
  ActorSystem(const ActorSystem&) = delete;
  ActorSystem& operator=(const ActorSystem&) = delete;
  ~ActorSystem();

  Services& services() { return services_; }
  caf::actor_system& system() { return system_; }
  [[nodiscard]] std::string id() const;

  /// Offers `served` to the node at the other end, which must call `connect`.
  void serve(LinkPtr link, const caf::actor& served);
  /// Calls `then`, on a scheduler thread, with the actor that the other end serves.
  void connect(LinkPtr link, Liveness liveness, std::function<void(Result<caf::actor>)> then);

  /// Calls `then` once the messages sent so far have been given to their links.
  void flush(std::function<void()> then);

private:
  void on_network_thread(std::function<void()> callback);
  void supervise(const LinkPtr& link);
  void cut_silent_links();

  // What actors and the network thread use is declared first, so that it outlives the system.
  Services services_;
  unsigned max_silent_ticks_;
  /// Touched on the network thread alone.
  std::vector<LinkPtr> links_;
  std::unique_ptr<caf::actor_system_config> config_;
  caf::actor_system system_;
  caf::actor broker_;
  caf::actor ticker_;
};

}  // namespace troupe
