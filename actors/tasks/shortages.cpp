// How the share table keeps work away from nodes on which no worker can be started.

#include "actors/tasks/shortages.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "actors/base/text.hpp"
#include "actors/tasks/share_table.hpp"

namespace troupe {
namespace {

constexpr Duration first_shortage_pause = 100ms;
constexpr Duration longest_shortage_pause = 3s;
/// A node that has not failed for so long after its pause is well again.
constexpr Duration shortage_remembered = 10s;
/// What a node was listed to have free may have gone to another run since.
constexpr Duration guess_patience = 5s;

}  // namespace

bool names_shortage(std::string_view text) {
  return std::ranges::any_of(
      std::array{EMFILE, ENFILE, EAGAIN, ENOMEM, ENOSPC, EDQUOT},
      [&](int code) { return contains(text, std::generic_category().message(code)); });
}

bool ShareTable::note_shortage(const std::string& node) {
  const auto [entry, fresh] = shortages_.try_emplace(node);
  // Workers that were started together fail together, and count once.
  if (Shortage& shortage = entry->second; fresh || now_ >= shortage.until) {
    shortage.pause = std::clamp(2 * shortage.pause, first_shortage_pause, longest_shortage_pause);
    shortage.until = now_ + shortage.pause;
  }
  return fresh;
}

bool ShareTable::is_paused(const std::string& node) const {
  const auto shortage = shortages_.find(node);
  return shortage != shortages_.end() && now_ < shortage->second.until;
}

void ShareTable::forget_shortages() {
  std::erase_if(shortages_, [this](const auto& entry) {
    return now_ - entry.second.until > shortage_remembered;
  });
}

bool ShareTable::wish_with_care(Demand order, const std::string& purpose) {
  bool fits_short_node = false;
  bool waits = false;
  std::vector<const NodeOffer*> healthy;
  for (const NodeOffer& node : nodes_) {
    if (!covers(node.total, order.amounts) || !std::ranges::includes(node.labels, order.labels)) {
      continue;
    }
    if (shortages_.contains(node.name)) {
      fits_short_node = true;
      waits |= is_paused(node.name);
    } else if (covers(node.free, order.amounts)) {
      healthy.push_back(&node);
    }
  }
  // The scheduler does not know of the shortage, and might choose that node again and again.
  const bool guesses = fits_short_node && !healthy.empty();
  if (is_paused("") || (waits && !guesses)) {
    return false;
  }
  if (guesses) {
    order.labels["node"] = healthy[turn_++ % healthy.size()]->name;
  }
  wish(std::move(order), purpose).awaited_until = guesses ? now_ + guess_patience : Instant::max();
  return true;
}

}  // namespace troupe
