#include "actors/runtime/runtime.hpp"

#include <cmath>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/runtime/socket_link.hpp"

namespace troupe {

Result<Runtime*> Runtime::start(const Registry& registry, std::optional<double> link_timeout) {
  SystemOptions options;
  if (const auto text = environment_variable("TROUPE_LINK_TIMEOUT")) {
    const double seconds = parse_seconds(*text).value_or(0);
    if (std::isnan(seconds) || seconds < 2 || seconds > 86400) {
      return bad_input("TROUPE_LINK_TIMEOUT must be a time from 2s to 1d, not {}", quote(*text));
    }
    options.link_timeout = from_seconds(seconds);
  }
  options.link_timeout = link_timeout ? from_seconds(*link_timeout) : options.link_timeout;
  // Never destroyed: an evaluation that cannot be interrupted may still be using the actor system.
  static auto* const runtime = new Runtime(registry, options);
  return runtime;
}

std::unique_ptr<Listener> Runtime::listen(Fd socket, std::shared_ptr<const Tls> tls,
                                          const caf::actor& served) {
  return std::make_unique<Listener>(
      std::move(socket), std::move(tls), id(), [this, served](Peer peer) {
        actors_.serve(make_socket_link(actors_.system(), std::move(peer)), served);
      });
}

Result<caf::actor> Runtime::link_to(Peer peer) {
  // A silent process on this machine is only paused, as by Ctrl-Z. A dead one closes its socket.
  const auto liveness =
      peer.node.empty() ? ActorSystem::Liveness::by_closing : ActorSystem::Liveness::by_heartbeat;
  return await<caf::actor>("the link is down", [&](Answer<caf::actor> answer) {
    actors_.connect(make_socket_link(actors_.system(), std::move(peer)), liveness,
                    std::move(answer));
  });
}

void Runtime::stop() {
  std::ignore =
      await<void>("", [&](const Answer<void>& answer) { actors_.flush([answer] { answer({}); }); });
  threads_.wait_for_all(5s);
}

}  // namespace troupe
