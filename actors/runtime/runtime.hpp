#pragma once

#include <memory>
#include <optional>

#include "actors/net/listener.hpp"
#include "actors/runtime/actor.hpp"
#include "actors/runtime/actor_system.hpp"

namespace troupe {

/// This process's actors on real threads and sockets, for code that may block. It lives until the
/// process ends, which should call `stop` first.
class Runtime {
public:
  /// `link_timeout`, in seconds, outweighs TROUPE_LINK_TIMEOUT.
  static Result<Runtime*> start(const Registry& registry, std::optional<double> link_timeout = {});

  Services& services() { return actors_.services(); }
  /// What this process calls itself in a handshake.
  [[nodiscard]] std::string id() const { return actors_.id(); }

  /// Offers `served` to whoever connects to the socket. A local socket needs no `tls`.
  std::unique_ptr<Listener> listen(Fd socket, std::shared_ptr<const Tls> tls,
                                   const caf::actor& served);
  /// Returns the actor that the other end offers.
  Result<caf::actor> link_to(Peer peer);

  /// Sends a request, and blocks for its reply.
  template <class Reply, class Receiver, class... Request>
  Result<Reply> call(const Receiver& receiver, RetryPolicy policy, Request... request) {
    return await<Reply>("the link is down", [&](Answer<Reply> answer) {
      ask_from_outside<Reply>(services(), receiver, policy, std::move(answer),
                              std::move(request)...);
    });
  }

  /// Sends what is waiting, and waits a little for the threads of actors that have ended.
  void stop();

private:
  Runtime(const Registry& registry, const SystemOptions& options)
      : actors_(registry, threads_, options) {}

  Threads threads_;
  ActorSystem actors_;
};

}  // namespace troupe
