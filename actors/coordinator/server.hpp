#pragma once

#include <memory>
#include <vector>

#include "actors/client/coordinator_client.hpp"

namespace troupe {

/// A coordinator in this process, on a real disk and real sockets.
class CoordinatorServer {
public:
  /// Keeps its state in `folder`. `client` then speaks to it.
  static Result<std::unique_ptr<CoordinatorServer>> start(Runtime& runtime,
                                                          CoordinatorClient& client,
                                                          const Path& folder, double lease_seconds);

  explicit CoordinatorServer(Runtime& runtime) : runtime_(runtime) {}

  /// Lets other processes' nodes join, after taking up the stored runs if `recover` says so.
  Result<> open(bool recover);
  /// Lets other machines reach it. Returns the address, with the actual port.
  Result<Address> listen(const Address& address, const ClusterKey& key);
  Result<> listen(Fd socket, const ClusterKey& key);
  /// Tells pool managers how to join a node to it.
  void advertise(const pb::Listening& listening);
  /// Interrupts its runs, and waits until they are saved.
  void shut_down();

private:
  Runtime& runtime_;
  Coordinator coordinator_;
  std::vector<std::unique_ptr<Listener>> listeners_;
};

}  // namespace troupe
