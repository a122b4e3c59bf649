#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "actors/client/coordinator_client.hpp"
#include "actors/host/site.hpp"
#include "actors/runtime/runtime.hpp"

namespace troupe {

/// What a real process offers its actor host.
class ProcessSite final : public HostSite {
public:
  /// A process that no node has started, and so has no `object_store`, gets a store of its own.
  ProcessSite(Runtime& runtime, pb::ProcessSetup setup);

  /// For a main process, which has a link to the coordinator already, and must not make a second.
  void use_coordinator(const Coordinator& coordinator);

  pb::PeerAddress listen(const Addressee& host) override;
  void dial(const pb::PeerAddress& peer, Answer<caf::actor> then) override;
  NodeObjects& objects() override;
  [[nodiscard]] Path folder() const override { return setup_.folder(); }
  [[nodiscard]] Path output_folder() const override;
  [[nodiscard]] const pb::ProcessSetup& setup() const override { return setup_; }
  Result<pb::NodeList> nodes() override;
  Result<std::shared_ptr<HostAccess>> visit(const std::string& run) override;
  Result<> detach(const pb::ActorSpec& spec) override;
  /// Fails unless that run is going on, and keeps actors.
  Result<pb::ActorList> find_service(const std::string& run);
  /// To the standing coordinator. `libraries` are the plugins, by their SHA-256.
  Result<> submit(const pb::Submit& request, const std::map<std::string, std::string>& libraries);

private:
  /// How this machine reaches the coordinator's. Empty if it is that machine.
  [[nodiscard]] pb::PeerAddress coordinator_port() const;
  /// Calls `use` with `client_` linked to the standing coordinator.
  template <class Use>
  std::invoke_result_t<Use> with_coordinator(const Use& use);

  Runtime& runtime_;
  const pb::ProcessSetup setup_;

  std::once_flag listening_;
  pb::PeerAddress address_;
  std::vector<std::unique_ptr<Listener>> listeners_;
  std::once_flag opening_objects_;
  std::unique_ptr<NodeObjects> objects_;

  std::mutex client_mutex_;
  /// Nobody reads it, but a client's actor writes to it for as long as its link lives.
  Inbox& inbox_;
  CoordinatorClient client_{runtime_, inbox_};
  bool shares_link_ = false;
};

}  // namespace troupe
