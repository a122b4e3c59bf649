#include "actors/service/hosting.hpp"

#include "actors/client/client.hpp"
#include "actors/net/sockets.hpp"
#include "actors/service/service.hpp"

namespace troupe {

Result<HostedService> host_service(Runtime& runtime, pb::ProcessSetup setup) {
  LocalSocket socket = TRY(listen_locally());
  const auto site = std::make_shared<ProcessSite>(runtime, setup);
  runtime.services().host_site = site;
  setup.clear_plugins();
  const Service service = spawn_service(runtime.services(), std::move(setup), socket.name);
  return HostedService{
      service, runtime.listen(std::move(socket.fd), nullptr, caf::actor_cast<caf::actor>(service)),
      site};
}

Result<> report_for_work(Runtime& runtime, const pb::ProcessSetup& setup, const Result<>& usable,
                         const Spawner& spawner, Inbox& inbox) {
  runtime.services().host_site = std::make_shared<ProcessSite>(runtime, setup);
  const pb::Route& route = setup.route();
  const caf::actor service = TRY(runtime.link_to(
      TRY(route.address().empty() ? dial_locally(setup.socket())
                                  : dial(TRY(Address::parse(route.address())), {route.key()},
                                         runtime.id(), setup.socket()))));
  // CAF ends an actor to which nobody has a handle.
  static const Client link = spawn_client(runtime.services(), service,
                                          [&inbox](Event event) { inbox.push(std::move(event)); });
  pb::ProcessReady ready;
  *ready.mutable_id() = setup.id();
  ready.set_folder(setup.folder());
  ready.set_error(usable ? "" : usable.error().text());
  TRY(runtime.call<pb::Done>(caf::actor_cast<Service>(service), store_policy, ready, spawner));
  return {};
}

}  // namespace troupe
