#pragma once

#include <map>
#include <set>

#include "actors/scheduler/autoscaler/provider.hpp"

namespace troupe {

/// How many machines a run keeps.
struct NodeGroupSize {
  /// `hosts` is 0 for a queue. An error's key is a path in the experiment.
  static Result<NodeGroupSize> of(const pb::RunSpec& spec, std::size_t hosts);

  unsigned min = 0;
  unsigned max = 1;
  /// With fewer it can do nothing.
  unsigned needed = 1;
};

/// Keeps one run supplied with machines, as many as its queue calls for.
class NodeGroup {
public:
  struct News {
    std::vector<std::string> notices;
    /// Nodes that should take no more work.
    std::vector<std::string> drain;
    /// Why the run cannot go on, if it cannot.
    std::string failure;
    /// Something is under way, so the next look should come soon.
    bool unsettled = false;
  };

  NodeGroup(std::unique_ptr<Provider> provider, NodeGroupSize size, const pb::Pool& pool)
      : provider_(std::move(provider)),
        size_(size),
        idle_limit_(from_seconds(pool.idle())),
        patience_(from_seconds(pool.patience())) {}

  /// `nodes` are those of its machines that have joined.
  News tend(const pb::NodeList& nodes, Instant now);
  Result<> release_all();

private:
  struct Record {
    bool joined = false;
    /// Since when it has been idle, or has had trouble, or has run without being in touch.
    std::optional<Instant> idle;
    std::optional<Instant> stuck;
    bool drained = false;
  };

  struct Backoff {
    unsigned limit = 4;
    unsigned failures = 0;
    Instant until = {};
  };

  /// Returns whether it still counts.
  bool follow(const Machine& machine, const pb::NodeInfo* node, bool work_waits, Instant now);
  void grow(unsigned count, const std::set<std::string>& occupied, Instant now);
  void release(const Machine& machine);
  void note_failure(const std::string& place, const std::string& why, Instant now);
  void tell(const std::string& text);
  [[nodiscard]] bool given_up(const std::string& place) const;

  std::unique_ptr<Provider> provider_;
  NodeGroupSize size_;
  Duration idle_limit_;
  Duration patience_;
  std::map<std::string, Record> records_;
  std::map<std::string, Backoff> backoffs_;
  std::string last_failure_;
  std::set<std::string> told_;
  bool has_looked_ = false;
  std::optional<Instant> blind_since_;
  /// Since when work has waited, with every machine there and idle.
  std::optional<Instant> unfit_since_;
  News news_;
};

}  // namespace troupe
