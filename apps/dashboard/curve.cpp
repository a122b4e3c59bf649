#include "apps/dashboard/curve.hpp"

#include <algorithm>
#include <cmath>
#include <span>

namespace troupe {
namespace {

using Points = std::vector<MetricCurve::Point>;

constexpr std::size_t most_in_chart = 800;
constexpr std::size_t most_in_memory = 8 * most_in_chart;

void keep_extremes(std::span<const MetricCurve::Point> stretch, Points& kept) {
  const MetricCurve::Point* least = nullptr;
  const MetricCurve::Point* greatest = nullptr;
  const MetricCurve::Point* not_finite = nullptr;
  double sum = 0;
  double weight = 0;
  for (const MetricCurve::Point& point : stretch) {
    if (!std::isfinite(point.value)) {
      not_finite = not_finite != nullptr ? not_finite : &point;
      continue;
    }
    least = least != nullptr && least->value <= point.value ? least : &point;
    greatest = greatest != nullptr && greatest->value > point.value ? greatest : &point;
    sum += point.mean * point.weight;
    weight += point.weight;
  }
  for (const MetricCurve::Point& point : stretch) {
    if (&point == not_finite) {
      kept.push_back(point);
    } else if (&point == least || &point == greatest) {
      kept.push_back({point.step, point.time, point.value, sum / weight,
                      least == greatest ? weight : weight / 2});
    }
  }
}

/// Cuts all but the two ends into so many stretches of equal length.
Points thinned(const Points& points, std::size_t stretches) {
  const double first = points.front().step;
  const double length = (points.back().step - first) / static_cast<double>(stretches);
  Points kept{points.front()};
  const auto last = points.end() - 1;
  auto from = points.begin() + 1;
  for (std::size_t stretch = 1; stretch <= stretches; ++stretch) {
    const double end = first + length * static_cast<double>(stretch);
    const auto to = std::find_if(from, last, [&](const MetricCurve::Point& point) {
      return point.step >= end && stretch < stretches;
    });
    keep_extremes({from, to}, kept);
    from = to;
  }
  kept.push_back(points.back());
  return kept;
}

}  // namespace

void MetricCurve::go_back_to(double step) {
  constexpr std::size_t most_abandoned = 10;
  constexpr std::size_t most_in_each = 200;
  if (points_.empty() || points_.back().step < step) {
    return;
  }
  const auto first = std::ranges::lower_bound(points_, step, {}, &Point::step);
  // A step that is merely reported twice has only its later value.
  if (points_.back().step > step) {
    // It begins at the last point that stays, so that the two lines meet.
    const Points stretch(first == points_.begin() ? first : first - 1, points_.end());
    if (abandoned_.size() == most_abandoned) {
      abandoned_.erase(abandoned_.begin());
    }
    abandoned_.push_back(stretch.size() <= most_in_each ? stretch
                                                        : thinned(stretch, most_in_each / 2));
    ++times_gone_back_;
  }
  points_.erase(first, points_.end());
}

std::size_t MetricCurve::size() const {
  std::size_t count = points_.size();
  for (const Points& stretch : abandoned_) {
    count += stretch.size();
  }
  return count;
}

void MetricCurve::add(double step, double time, double value) {
  go_back_to(step);
  if (points_.size() == most_in_memory) {
    const Points kept = thinned(points_, most_in_chart);
    points_.assign(kept.begin(), kept.end());
  }
  points_.push_back({step, time, value, value, 1});
}

Points MetricCurve::for_chart() const {
  return points_.size() <= most_in_chart ? points_ : thinned(points_, most_in_chart / 2 - 1);
}

}  // namespace troupe
