#pragma once

#include <map>
#include <set>

#include "messages/wire.pb.h"
#include "troupe/pool_manager.hpp"

namespace troupe {

MachineOrder order_for(const pb::RunSpec& spec, const pb::Listening& listening,
                       const Path& run_folder);

/// How many machines a run keeps.
struct NodeGroupSize {
  /// `hosts` is 0 for a queue. An error's key is a path in the experiment.
  static Result<NodeGroupSize> of(const pb::RunSpec& spec, std::size_t hosts);

  unsigned min = 0;
  unsigned max = 1;
  /// With fewer than this, the run can do nothing.
  unsigned needed = 1;
};

/// Keeps one run supplied with machines, as many as its queue calls for.
class NodeGroup {
public:
  NodeGroup(PoolManager& manager, NodeGroupSize size, const pb::Pool& pool)
      : manager_(manager),
        size_(size),
        idle_limit_(from_seconds(pool.idle())),
        patience_(from_seconds(pool.patience())) {}

  /// Starts and releases machines as needed. `nodes` are those of its machines that have joined.
  pb::PoolNews check(const pb::NodeList& nodes, Instant now);
  Result<> release_all();

private:
  struct Record {
    bool joined = false;
    std::optional<Instant> idle_since;
    /// Since when it has had trouble, or has been running without joining.
    std::optional<Instant> stuck_since;
    bool drained = false;
  };

  /// For one host, or for the queue, whose host is "".
  struct Backoff {
    unsigned limit = 4;
    unsigned failures = 0;
    Instant until = {};
  };

  /// Returns whether the machine still counts towards the group's size.
  bool follow(const MachineStatus& machine, const pb::NodeInfo* node, bool work_waits, Instant now);
  void grow(unsigned count, const std::set<std::string>& occupied, Instant now);
  void release(const MachineStatus& machine);
  void note_failure(const std::string& host, const std::string& why, Instant now);
  void tell(const std::string& text);
  [[nodiscard]] bool given_up(const std::string& host) const;

  PoolManager& manager_;
  NodeGroupSize size_;
  Duration idle_limit_;
  Duration patience_;
  std::map<std::string, Record> records_;
  std::map<std::string, Backoff> backoffs_;
  std::string last_failure_;
  std::set<std::string> told_;
  /// Whether the system has ever listed its machines, and when it first failed to.
  bool has_listed_ = false;
  std::optional<Instant> silent_since_;
  /// Since when work has waited, with every machine there and idle.
  std::optional<Instant> unfit_since_;
  pb::PoolNews news_;
};

}  // namespace troupe
