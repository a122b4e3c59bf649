#pragma once

#include <memory>
#include <string>

#include "actors/client/coordinator_client.hpp"
#include "actors/node/own_launch.hpp"

namespace troupe {

/// This machine as one of a cluster's nodes: a node agent that starts real processes.
class WorkerNode {
public:
  /// It keeps what it needs in `folder`. `launch` is set if the node is a `troupe launch`.
  static Result<std::unique_ptr<WorkerNode>> start(Runtime& runtime, CoordinatorClient& client,
                                                   const pb::NodeInfo& info, const Path& folder,
                                                   std::uint64_t cache_size,
                                                   std::shared_ptr<const OwnLaunch> launch);

  WorkerNode(Runtime& runtime, CoordinatorClient& client, NodeAgent agent)
      : runtime_(runtime), client_(client), agent_(std::move(agent)) {}

  /// Where other nodes reach this one. By default, that is the address from which it dials.
  void set_address(std::string address) { address_ = std::move(address); }
  /// Offers the node over the client's present link. Its processes outlast that link.
  Result<> join();
  /// Whether it has nothing left that a coordinator could still adopt.
  bool is_idle();
  /// Stops its processes with their grace, and tells the coordinator if it can.
  void leave();
  /// Kills whatever is left.
  void stop() { caf::anon_send_exit(agent_, caf::exit_reason::user_shutdown); }

private:
  Runtime& runtime_;
  CoordinatorClient& client_;
  NodeAgent agent_;
  std::string address_;
};

}  // namespace troupe
