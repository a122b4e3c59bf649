#pragma once

#include <map>
#include <string>
#include <vector>

#include "actors/job/attempt.hpp"

namespace troupe {

/// Finds a faulty or slow node in two rounds of pairs. A bad node drags its partner down, but only
/// it does badly with two different partners. Nodes are known by name.
class NodeCheck {
public:
  using Names = std::vector<std::string>;

  /// Neighbours; or in the second round, the best with the worst. An odd node makes a trio.
  std::vector<Names> pair_up(const Names& nodes);

  /// Concludes a round that ran to its end, and notes the nodes that are settled.
  pb::AttemptRecord judge(const Attempt& attempt, const pb::Job& job, pb::JobContext& context);

private:
  struct Showing {
    double seconds = 0;
    /// Empty if it passed.
    std::string trouble;
  };

  using Showings = std::map<std::string, Showing>;

  static Showings showings_in(const Attempt& attempt, const pb::Job& job);
  static double slow_limit(const Showings& showings);

  /// Empty unless the second is due.
  Showings first_round_;
};

}  // namespace troupe
