#include "actors/node/worker_node.hpp"

#include "actors/node/node_agent.hpp"
#include "actors/node/node_upkeep.hpp"

namespace troupe {

Result<std::unique_ptr<WorkerNode>> WorkerNode::start(Runtime& runtime, CoordinatorClient& client,
                                                      const pb::NodeInfo& info, const Path& folder,
                                                      std::uint64_t cache_size,
                                                      std::shared_ptr<const OwnLaunch> launch) {
  std::shared_ptr<NodeDirectory> directory = TRY(NodeDirectory::open(folder, cache_size));
  directory->launch = std::move(launch);
  pb::NodeInfo offer = info;
  offer.set_max_processes(max_processes());
  Services& services = runtime.services();
  auto launcher = open_process_launcher(std::move(directory), services.registry, [&services] {
    return services.executors.make(services.system, "job");
  });
  return std::make_unique<WorkerNode>(
      runtime, client, spawn_node_agent(services, std::move(offer), std::move(launcher)));
}

Result<> WorkerNode::join() {
  pb::Connect link = client_.link();
  link.set_own_address(address_.empty() ? link.own_address() : address_);
  TRY(runtime_.call<pb::Done>(agent_, CoordinatorClient::until_saved, link,
                              caf::actor_cast<caf::actor>(client_.coordinator()),
                              client_.handle()));
  return {};
}

bool WorkerNode::is_idle() {
  return runtime_.call<pb::Done>(agent_, {}, pb::CheckIdle()).has_value();
}

void WorkerNode::leave() {
  if (client_.handle()) {
    std::ignore =
        client_.call<pb::Done>({.deadline = 1s, .tries = 1}, pb::Leave(), client_.handle());
    std::ignore = runtime_.call<pb::Done>(agent_, {.deadline = 24h, .tries = 1}, pb::Leave());
  }
}

}  // namespace troupe
