#pragma once

#include <map>
#include <set>

#include "messages/wire.pb.h"
#include "troupe/pool_manager.hpp"

namespace troupe {

MachineOrder order_for(const pb::RunSpec& spec, const pb::Listening& listening,
                       const Path& run_folder);

/// With fewer machines than this, the run can do nothing.
unsigned machines_needed(const pb::RunSpec& spec);

/// How many machines a run keeps.
struct NodeGroupSize {
  /// `hosts` is 0 for a queue. An error's key is a path in the experiment.
  static Result<NodeGroupSize> of(const pb::RunSpec& spec, std::size_t hosts);

  unsigned min = 0;
  unsigned max = 1;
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
    /// A machine has worked there, so trouble is likely to pass.
    bool proven = false;
    /// Nothing more is expected from there. Where it is proven, a try is still made now and then.
    bool given_up = false;
    unsigned failures = 0;
    Duration pause = {};
    Instant until = {};
  };

  void note_nodes(const pb::NodeList& nodes, Instant now);
  /// Brings `machines_` up to date if that is due. Returns whether they can be acted on.
  bool list_if_due(Instant now);
  /// Returns whether the machine still counts towards the group's size.
  bool follow(const MachineStatus& machine, const pb::NodeInfo* node, bool work_waits, Instant now);
  void grow(unsigned count, const std::set<std::string>& occupied, Instant now);
  void release(const MachineStatus& machine, Instant now);
  /// The error's fault means what it does from `PoolManager::start_machines`.
  void note_failure(const std::string& host, const Error& error, Instant now);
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
  /// As last listed. Those that have ended stay for one check.
  std::vector<MachineStatus> machines_;
  /// The names of the nodes that have joined, and how many of those are neither ended nor expiring.
  std::set<std::string> joined_;
  std::ptrdiff_t working_ = 0;
  /// When a machine last joined, left, was asked for or was released.
  std::optional<Instant> changed_;
  Instant listed_ = {};
  Instant next_listing_ = {};
  /// Whether the system has ever listed its machines, and why it last failed to, if it did.
  bool has_listed_ = false;
  std::optional<std::string> outage_;
  /// Since when work has waited, with every machine there and idle.
  std::optional<Instant> unfit_since_;
  pb::PoolNews news_;
};

}  // namespace troupe
