#include "actors/client/client.hpp"
#include "actors/runtime/actor.hpp"

namespace troupe {
namespace {

class ClientActor final : public Actor<Client> {
public:
  ClientActor(caf::actor_config& config, Services& node, caf::actor peer,
              std::function<void(Event)> on_event)
      : Actor(config, node), peer_(std::move(peer)), on_event_(std::move(on_event)) {}

  const char* name() const override { return "client"; }

private:
  Behavior make_behavior() override {
    watch(peer_, [this](const Error&) {
      on_event_(Disconnected());
      quit();
    });
    return {
        [this](pb::Progress& progress) { on_event_(std::move(progress)); },
        [this](pb::Notice& notice) { on_event_(std::move(notice)); },
        [this](pb::RunEnded& ended) { on_event_(std::move(ended)); },

    };
  }

  void release() override { peer_ = nullptr; }

  caf::actor peer_;
  std::function<void(Event)> on_event_;
};

}  // namespace

Client spawn_client(Services& services, const caf::actor& peer,
                    std::function<void(Event)> on_event) {
  return services.system.spawn<ClientActor>(services, peer, std::move(on_event));
}

}  // namespace troupe
