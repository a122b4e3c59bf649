#include "actors/job/avoided_nodes.hpp"

#include <algorithm>

namespace troupe {
namespace {

constexpr Duration longest_back_off = 1min;
/// A node that has not failed for this long starts afresh, or rare failures would add up over
/// weeks.
constexpr Duration time_to_forgive = 10min;

}  // namespace

Duration back_off(Duration first, unsigned failures) {
  return failures == 0 ? 0s
                       : std::min(first * (1 << std::min(failures - 1, 16U)), longest_back_off);
}

bool AvoidedNodes::note_failure(const std::string& node_id, const std::string& why, Instant now) {
  Node& node = nodes_[node_id];
  node.why = why;
  if (std::exchange(node.avoided, true)) {
    return false;
  }
  node.until = now + back_off(1s, ++node.failures);
  return true;
}

void AvoidedNodes::note_success(const std::string& node_id) {
  if (const auto node = nodes_.find(node_id); node != nodes_.end()) {
    node->second.failures = 0;
  }
}

bool AvoidedNodes::expire(Instant now) {
  bool any_expired = false;
  for (auto& [id, node] : nodes_) {
    any_expired |= now >= node.until && std::exchange(node.avoided, false);
  }
  std::erase_if(nodes_,
                [now](const auto& entry) { return now > entry.second.until + time_to_forgive; });
  return any_expired;
}

bool AvoidedNodes::any() const {
  return std::ranges::any_of(nodes_, [](const auto& entry) { return entry.second.avoided; });
}

void AvoidedNodes::add_to(pb::AllocationRequest& request) const {
  for (const auto& [id, node] : nodes_) {
    if (node.avoided) {
      request.add_avoid_nodes(id);
    }
  }
}

bool AvoidedNodes::all_hopeless() const {
  return std::ranges::all_of(nodes_, [](const auto& entry) {
    return !entry.second.avoided || entry.second.failures >= most_failures;
  });
}

std::string AvoidedNodes::causes() const {
  constexpr int most_named = 3;
  std::string text;
  for (int named = 0; const auto& [id, node] : nodes_) {
    if (node.avoided && named++ < most_named) {
      text += (text.empty() ? "" : "; ") + node.why;
    }
  }
  return text;
}

}  // namespace troupe
