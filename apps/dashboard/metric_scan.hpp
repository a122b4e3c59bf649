#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "apps/dashboard/curve.hpp"
#include "apps/dashboard/run_file.hpp"

namespace troupe {

/// The part of a run's metrics that a chart wants.
struct MetricSelection {
  /// As metrics.csv names them. Without any: the run's own metrics, and those of `run_best`.
  std::set<std::string, std::less<>> trials = {};
  double from = -HUGE_VAL;
  double to = HUGE_VAL;

  friend auto operator<=>(const MetricSelection&, const MetricSelection&) = default;
};

/// Turns a file of metrics into curves as it grows, and reads each of its lines once.
class MetricScan {
public:
  enum class Layout : std::uint8_t {
    /// A job's: each line has one value.
    rows,
    /// A training's: each line has a step, and then a value in each column.
    columns,
  };

  struct Trial {
    std::map<std::string, MetricCurve, std::less<>> curves;
    /// For each name, without its rank: the lowest rank that has reported it.
    std::map<std::string, std::uint32_t, std::less<>> ranks;
    /// When it first reported. Its points' times count from then.
    std::optional<double> began;
  };

  MetricScan(Layout layout, MetricSelection selection)
      : layout_(layout), selection_(std::move(selection)) {}

  /// It starts over if the file has been cut or rewritten.
  Result<> catch_up(const RunFile& file);

  /// By name, which is empty for the run itself.
  [[nodiscard]] const std::map<std::string, Trial, std::less<>>& trials() const { return trials_; }
  [[nodiscard]] std::size_t points() const;

private:
  void take_row(std::string_view line);
  void take_columns(std::string_view line);
  /// Ranks mostly report alike, and a chart for each would swamp the page.
  static bool is_of_lowest_rank(Trial& trial, std::string_view name);

  Layout layout_;
  MetricSelection selection_;
  std::map<std::string, Trial, std::less<>> trials_;
  /// Null for a column that makes no curve.
  std::vector<MetricCurve*> columns_;
  std::uint64_t offset_ = 0;
  /// The bytes before that.
  std::string last_read_;
};

}  // namespace troupe
