#pragma once

#include <set>

#include <functional>
#include "actors/experiment/constraint.hpp"
#include "messages/experiment.pb.h"
#include "troupe/searcher.hpp"

namespace troupe {

/// Translates between the values of `tune.space` and positions.
class Space {
public:
  /// An error's key is a path in the experiment.
  static Result<Space> of(const pb::Tune& tune);

  [[nodiscard]] std::span<const Axis> axes() const { return axes_; }
  /// Before conditions and constraints. Infinite if an axis is continuous.
  [[nodiscard]] double size() const;
  [[nodiscard]] bool has_conditions() const;

  /// Moves it to the nearest point. Returns the first constraint that it breaks there, if any.
  const Constraint* snap(Position& position) const;
  /// Of a finite space, before snapping. The last axis varies fastest.
  [[nodiscard]] Position grid_position(std::uint64_t index) const;

  [[nodiscard]] pb::Point point_at(const Position& position) const;
  /// With NaN for each name that the point lacks.
  [[nodiscard]] Result<Position> position_of(const pb::Point& point) const;
  /// The same for a point of an earlier space, as `Observation::outside` describes it.
  [[nodiscard]] Position locate(const pb::Point& point) const;
  /// Whether the space could propose this very point.
  [[nodiscard]] bool contains(const pb::Point& point) const;

  /// The coordinate of a value that is a fifth larger or smaller, within its range. A whole or
  /// stepped number moves at least one step, and a choice in order one place. Other choices stay.
  [[nodiscard]] double perturbed(std::size_t axis, double coordinate, bool up) const;

private:
  struct Condition {
    std::size_t axis;
    std::set<std::uint64_t> levels;
  };

  Result<> add(const pb::Dimension& dimension);
  [[nodiscard]] Result<std::size_t> axis_called(const std::string& name) const;
  [[nodiscard]] Result<double> coordinate_of(std::size_t axis, const pb::Value& value) const;
  [[nodiscard]] std::uint64_t level_at(std::size_t axis, double coordinate) const;
  [[nodiscard]] double coordinate_of_level(std::size_t axis, std::uint64_t level) const;
  [[nodiscard]] pb::Value value_at(std::size_t axis, double coordinate) const;

  std::vector<pb::Dimension> dimensions_;
  std::vector<std::string> names_;
  std::vector<Axis> axes_;
  std::vector<std::vector<Condition>> conditions_;
  std::vector<Constraint> constraints_;
};

/// Is equal for equal points, however their numbers are spelled and their names ordered.
std::string point_key(const pb::Point& point);

/// Says whether a search's space, or its list of `points`, has a point.
Result<std::function<bool(const pb::Point&)>> membership_of(const pb::Tune& tune);

}  // namespace troupe
