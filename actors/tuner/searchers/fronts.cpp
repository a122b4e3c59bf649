#include "actors/tuner/searchers/fronts.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

namespace troupe {
namespace {

/// Adds each member's crowding distance, as in NSGA-II (Deb et al., 2002).
void measure_gaps(std::span<const Losses> points, std::vector<std::size_t> front,
                  std::vector<double>& gaps) {
  for (std::size_t loss = 0; loss < points.front().size(); ++loss) {
    const auto value = [&](std::size_t index) { return points[index][loss]; };
    std::ranges::stable_sort(front, {}, value);
    const double range = value(front.back()) - value(front.front());
    for (std::size_t i = 1; i + 1 < front.size() && range > 0 && std::isfinite(range); ++i) {
      gaps[front[i]] += (value(front[i + 1]) - value(front[i - 1])) / range;
    }
    gaps[front.front()] = HUGE_VAL;
  }
}

}  // namespace

bool dominates(const Losses& one, const Losses& other) {
  return std::ranges::equal(one, other, std::less_equal()) && one != other;
}

std::vector<std::size_t> order_of_merit(std::span<const Losses> points) {
  std::vector<std::size_t> order(points.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](std::size_t index) -> const Losses& { return points[index]; });
  if (points.empty() || points.front().size() == 1) {
    return order;
  }
  // In this order only an earlier point can dominate a later one, and the latest is the likeliest
  // to.
  std::vector<std::vector<std::size_t>> fronts;
  for (const std::size_t index : std::exchange(order, {})) {
    const auto own =
        std::ranges::partition_point(fronts, [&](const std::vector<std::size_t>& front) {
          return std::any_of(front.rbegin(), front.rend(), [&](std::size_t other) {
            return dominates(points[other], points[index]);
          });
        });
    (own == fronts.end() ? fronts.emplace_back() : *own).push_back(index);
  }
  std::vector<double> gaps(points.size());
  for (std::vector<std::size_t>& front : fronts) {
    measure_gaps(points, front, gaps);
    std::ranges::stable_sort(front, std::greater(), [&](std::size_t index) { return gaps[index]; });
    order.insert(order.end(), front.begin(), front.end());
  }
  return order;
}

}  // namespace troupe
