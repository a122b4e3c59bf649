#pragma once

#include "actors/scheduler/autoscaler/remote_shells.hpp"
#include "messages/wire.pb.h"

namespace troupe {

/// The nodes that a manager starts from `place`, one for each slot. A pool of workers drives this
/// through `place_worker`. A node group sees it as a manager of machines.
class PlacedNodes final : public RemoteShells, private NodeStarter {
public:
  PlacedNodes(PoolManager& manager, const MachineOrder& order, const pb::Listening& listening)
      : manager_(manager), listening_(listening) {
    order_ = order;
  }

  Result<pb::Placed> place_worker(unsigned slot);
  Result<> collect_exits(pb::PoolNews& news);
  Result<> start_machines(const std::string& host, unsigned count) override;

private:
  [[nodiscard]] std::vector<std::string> join_command() const override;
  Result<> start(const std::vector<std::string>& command) override;
  bool has_node(unsigned slot);

  PoolManager& manager_;
  const pb::Listening& listening_;
  /// The latest machine of each slot that has had one.
  std::map<unsigned, std::string> names_;
  /// The slot that is being placed, and the name for its machine.
  unsigned slot_ = 0;
  std::string name_;
  unsigned placings_ = 0;
};

}  // namespace troupe
