#include "actors/coordinator/server.hpp"

#include "actors/base/hash.hpp"
#include "actors/coordinator/coordinator.hpp"
#include "actors/net/sockets.hpp"
#include "actors/service/hosting.hpp"

namespace troupe {

Result<std::unique_ptr<CoordinatorServer>> CoordinatorServer::start(Runtime& runtime,
                                                                    CoordinatorClient& client,
                                                                    const Path& folder,
                                                                    double lease_seconds) {
  const Path root = std::filesystem::absolute(folder).lexically_normal();
  std::shared_ptr<RunStore> runs = TRY(open_disk_store(folder, runtime.services().registry));
  LocalSocket socket = TRY(listen_locally());
  TRY(note_local_socket(root, socket.name));
  auto server = std::make_unique<CoordinatorServer>(runtime);
  // An embedded run has one trainer, whose workers need its listener for as long as it lives.
  const auto host = [&runtime, listener = std::make_shared<std::unique_ptr<Listener>>()](
                        pb::ProcessSetup setup) -> Result<Service> {
    HostedService hosted = TRY(host_service(runtime, std::move(setup)));
    *listener = std::move(hosted.listener);
    return hosted.service;
  };
  server->coordinator_ = spawn_coordinator(
      runtime.services(),
      {std::move(runs), root, host, lease_seconds, fingerprint(random_bytes(8)) / 2});
  server->listeners_.push_back(runtime.listen(std::move(socket.fd), nullptr,
                                              caf::actor_cast<caf::actor>(server->coordinator_)));
  client.use(server->coordinator_, root);
  return server;
}

Result<> CoordinatorServer::open(bool recover) {
  pb::Open request;
  request.set_recover(recover);
  TRY(runtime_.call<pb::Done>(coordinator_, CoordinatorClient::until_saved, request));
  return {};
}

Result<Address> CoordinatorServer::listen(const Address& address, const ClusterKey& key) {
  Fd socket = TRY(listen_on(address));
  Address bound{address.host, local_address(socket.get()).port};
  TRY(listen(std::move(socket), key));
  return bound;
}

Result<> CoordinatorServer::listen(Fd socket, const ClusterKey& key) {
  auto tls = TRY(Tls::create(key, Tls::Side::server));
  listeners_.push_back(runtime_.listen(std::move(socket), std::move(tls),
                                       caf::actor_cast<caf::actor>(coordinator_)));
  return {};
}

void CoordinatorServer::advertise(const pb::Listening& listening) {
  caf::anon_send(coordinator_, listening);
}

void CoordinatorServer::shut_down() {
  listeners_.clear();
  std::ignore =
      runtime_.call<pb::Done>(coordinator_, CoordinatorClient::until_saved, pb::Shutdown());
}

}  // namespace troupe
