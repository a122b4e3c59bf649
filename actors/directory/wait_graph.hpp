#pragma once

#include <map>
#include <vector>

#include "actors/directory/letters.hpp"

namespace troupe {

/// Finds actors that block on each other's replies in a circle.
///
/// What a host has said may be out of date by the time that a circle shows. So a circle counts only
/// once each of its actors has said again, since then, that it waits for the very same call.
class WaitGraph {
public:
  /// Returns the circle, starting at this actor, if it is now certain.
  std::vector<ActorId> note(const pb::Waiting& waiting) {
    if (waiting.call() == 0) {
      forget(waiting.actor());
      return {};
    }
    Edge& own = edges_[waiting.actor()];
    own = {waiting.on(), waiting.call(), own.call == waiting.call() ? own.since : ++clock_,
           ++clock_};
    std::vector<ActorId> circle;
    std::uint64_t complete_at = 0;
    std::uint64_t oldest_news = clock_;
    for (auto edge = edges_.find(waiting.actor());
         edge != edges_.end() && circle.size() < edges_.size();
         edge = edges_.find(edge->second.on)) {
      circle.push_back(edge->first);
      complete_at = std::max(complete_at, edge->second.since);
      oldest_news = std::min(oldest_news, edge->second.confirmed);
      if (edge->second.on == waiting.actor() && oldest_news > complete_at + 1) {
        forget(waiting.actor());
        return circle;
      }
    }
    return {};
  }

  void forget(ActorId actor) { edges_.erase(actor); }

private:
  struct Edge {
    ActorId on = 0;
    std::uint64_t call = 0;
    /// When it was first and last reported, by a clock that counts reports.
    std::uint64_t since = 0;
    std::uint64_t confirmed = 0;
  };

  std::map<ActorId, Edge> edges_;
  std::uint64_t clock_ = 0;
};

}  // namespace troupe
