#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "actors/client/inbox.hpp"
#include "actors/experiment/submission/submission.hpp"
#include "actors/runtime/transfer.hpp"

namespace troupe {

/// Speaks to one coordinator for code that is not an actor, and ends when that coordinator goes.
/// Call its methods through `post_to`.
class ClientActor final : public Actor<Client> {
public:
  ClientActor(caf::actor_config& config, Services& node, Coordinator coordinator,
              std::function<void(Event)> on_event);

  const char* name() const override { return "client"; }

  [[nodiscard]] const Coordinator& coordinator() const { return coordinator_; }

  /// Submits a run, and reports its events from then on.
  void submit(pb::Submit request, std::shared_ptr<const Blobs> blobs, Answer<pb::Admission> then);

private:
  Behavior make_behavior() override;
  void release() override;

  Coordinator coordinator_;
  std::function<void(Event)> on_event_;
  std::shared_ptr<const Blobs> blobs_;
};

Client spawn_client(Services& services, Coordinator coordinator,
                    std::function<void(Event)> on_event);

/// Runs `callback` inside the client, unless that has ended.
void with_client(const Client& client, std::function<void(ClientActor&)> callback);

}  // namespace troupe
