#pragma once

#include <cstddef>
#include <vector>

namespace troupe {

/// One metric's values by step, in bounded memory. Where it must drop points, it keeps the least
/// and the greatest of each stretch of steps, and the first that is not finite.
class MetricCurve {
public:
  /// A value that was really reported. It stands for `weight` finite values, which have that mean.
  struct Point {
    double step = 0;
    double time = 0;
    double value = 0;
    double mean = 0;
    double weight = 0;
  };

  /// Abandons the points from that step on, as training has gone back there.
  void go_back_to(double step);
  void add(double step, double time, double value);

  /// As many as a chart can show, with both ends.
  [[nodiscard]] std::vector<Point> for_chart() const;
  /// The latest stretches that were abandoned, each thinned, and how many there have been.
  [[nodiscard]] const auto& abandoned() const { return abandoned_; }
  [[nodiscard]] std::size_t times_gone_back() const { return times_gone_back_; }
  [[nodiscard]] std::size_t size() const;

private:
  std::vector<Point> points_;
  std::vector<std::vector<Point>> abandoned_;
  std::size_t times_gone_back_ = 0;
};

}  // namespace troupe
