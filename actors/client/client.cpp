#include "actors/client/client.hpp"

#include "actors/runtime/transfer.hpp"

namespace troupe {
namespace {

using NamedBlobs = std::shared_ptr<const std::map<std::string, std::string>>;

class ClientActor final : public Actor<Client> {
public:
  ClientActor(caf::actor_config& config, Services& node, caf::actor peer,
              std::function<void(Event)> on_event, NamedBlobs blobs)
      : Actor(config, node),
        peer_(std::move(peer)),
        on_event_(std::move(on_event)),
        blobs_(std::move(blobs)) {}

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
        [this](const pb::Fetch& request) {
          const bool known = blobs_ && blobs_->contains(request.blob());
          return cut_chunk(known ? std::string_view(blobs_->at(request.blob())) : "",
                           request.offset());
        },
    };
  }

  void release() override { peer_ = nullptr; }

  caf::actor peer_;
  std::function<void(Event)> on_event_;
  NamedBlobs blobs_;
};

}  // namespace

Client spawn_client(Services& services, const caf::actor& peer, std::function<void(Event)> on_event,
                    NamedBlobs blobs) {
  return services.system.spawn<ClientActor>(services, peer, std::move(on_event), std::move(blobs));
}

}  // namespace troupe
