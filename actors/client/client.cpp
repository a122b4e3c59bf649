#include "actors/client/client.hpp"

namespace troupe {

ClientActor::ClientActor(caf::actor_config& config, Services& node, Coordinator coordinator,
                         std::function<void(Event)> on_event)
    : Actor(config, node), coordinator_(std::move(coordinator)), on_event_(std::move(on_event)) {}

ClientActor::Behavior ClientActor::make_behavior() {
  watch(coordinator_, [this](const Error&) {
    on_event_(Disconnected());
    quit();
  });
  return {
      [this](pb::Progress& progress) { on_event_(std::move(progress)); },
      [this](pb::Notice& notice) { on_event_(std::move(notice)); },
      [this](pb::RunEnded& ended) { on_event_(std::move(ended)); },
      [this](const pb::Fetch& request) {
        return cut_chunk(blobs_ && blobs_->contains(request.blob())
                             ? std::string_view(blobs_->at(request.blob()))
                             : "",
                         request.offset());
      },
  };
}

void ClientActor::release() { coordinator_ = nullptr; }

void ClientActor::submit(pb::Submit request, std::shared_ptr<const Blobs> blobs,
                         Answer<pb::Admission> then) {
  blobs_ = std::move(blobs);
  // Long enough to send the blobs, and to load a large checkpoint.
  ask<pb::Admission>(coordinator_, {.deadline = 1h, .tries = 1}, std::move(then),
                     std::move(request), handle());
}

Client spawn_client(Services& services, Coordinator coordinator,
                    std::function<void(Event)> on_event) {
  return services.system.spawn<ClientActor>(services, std::move(coordinator), std::move(on_event));
}

void with_client(const Client& client, std::function<void(ClientActor&)> callback) {
  auto& actor = dynamic_cast<ClientActor&>(*caf::actor_cast<caf::abstract_actor*>(client));
  post_to(actor.ctrl(), [&actor, callback = std::move(callback)] { callback(actor); });
}

}  // namespace troupe
