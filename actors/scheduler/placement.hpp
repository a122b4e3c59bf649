#pragma once

#include <compare>
#include <cstdint>
#include <list>
#include <map>
#include <string>
#include <vector>

namespace troupe {

/// Thousandths of a CPU, so that fractions add up exactly.
using MilliCpus = std::int64_t;

MilliCpus to_milli_cpus(double cpus);

struct LeaseId {
  std::uint64_t holder;
  std::uint64_t number;

  friend auto operator<=>(const LeaseId&, const LeaseId&) = default;
};

/// Decides which node each lease goes to, first come, first served. Nodes are known by any unique
/// text.
class Placement {
public:
  struct Grant {
    LeaseId lease;
    std::string node;
  };

  void add_node(const std::string& name, MilliCpus cpus);
  /// Forgets the node, and returns the leases that this revokes.
  std::vector<LeaseId> remove_node(const std::string& name);

  /// Returns whether some present node could hold it. A `spare` request takes only what no other
  /// wants.
  bool request(LeaseId lease, MilliCpus cpus, std::vector<std::string> avoid_nodes = {},
               bool spare = false);
  /// Ends a lease, or withdraws the request for it.
  void release(LeaseId lease);
  void release_all(std::uint64_t holder);

  /// Grants requests in order, until one has to wait for room. One that no present node could ever
  /// hold waits for a node without blocking the rest.
  std::vector<Grant> place();

  [[nodiscard]] MilliCpus leased(const std::string& node) const { return nodes_.at(node).leased; }

private:
  struct Node {
    MilliCpus cpus;
    MilliCpus leased = 0;
  };

  struct Request {
    LeaseId lease;
    MilliCpus cpus;
    std::vector<std::string> avoid_nodes;
    bool spare;
  };

  struct Lease {
    std::string node;
    MilliCpus cpus;
  };

  using Nodes = std::map<std::string, Node>;

  Nodes::iterator emptiest_node_for(const Request& request);

  Nodes nodes_;
  std::list<Request> queue_;
  std::map<LeaseId, Lease> leases_;
};

}  // namespace troupe
