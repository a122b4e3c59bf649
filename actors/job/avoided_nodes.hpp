#pragma once

#include <map>
#include <string>

#include "messages/cluster.pb.h"
#include "troupe/time.hpp"

namespace troupe {

/// The nodes on which Troupe has failed to prepare one run's work. The run keeps away from each for
/// a while, and for longer after each further failure there. The cause may be peculiar to the run,
/// so other runs go on using a node unless the node itself says that it is unwell.
class AvoidedNodes {
public:
  /// Returns false if the node is avoided already, as when several attempts fail there together.
  bool note_failure(const std::string& node_id, const std::string& why, Instant now);
  /// Earlier failures there no longer count.
  void note_success(const std::string& node_id);
  /// Returns whether a node may now be tried again.
  bool expire(Instant now);

  [[nodiscard]] bool any() const;
  void add_to(pb::AllocationRequest& request) const;
  /// Whether each of the nodes that are avoided has failed too often to be worth another try.
  [[nodiscard]] bool all_hopeless() const;
  /// The latest failure on each of the first few.
  [[nodiscard]] std::string causes() const;

  static constexpr unsigned most_failures = 5;

private:
  struct Node {
    unsigned failures = 0;
    std::string why;
    bool avoided = false;
    Instant until;
  };

  std::map<std::string, Node> nodes_;
};

/// How long to wait after so many failures in a row: `first`, and then twice as long each time.
Duration back_off(Duration first, unsigned failures);

}  // namespace troupe
