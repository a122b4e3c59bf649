#pragma once

// Comparing points by several losses at once.

#include <cstddef>
#include <span>
#include <vector>

namespace troupe {

using Losses = std::vector<double>;

/// Whether `one` is no worse in any loss, and better in some.
bool dominates(const Losses& one, const Losses& other);

/// The points' indices, best first. The *front* comes first, which is the points that no other
/// dominates; then the front of the rest, and so on. Within a front, those that are furthest from
/// their neighbours come first. With one loss this is plain sorting, and ties keep their order.
std::vector<std::size_t> order_of_merit(std::span<const Losses> points);

}  // namespace troupe
