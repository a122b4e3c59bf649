#include "actors/experiment/space.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include <fmt/format.h>
#include "actors/base/text.hpp"
#include "actors/experiment/sweep.hpp"

namespace troupe {
namespace {

/// Beyond this, whole numbers are too dense to tell from a continuum.
constexpr double most_levels = 1e15;

/// Each whole number of a logarithmic range owns what rounds to it.
std::pair<double, double> ends_of(const pb::Dimension& dimension) {
  if (!dimension.log()) {
    return {dimension.low(), dimension.high()};
  }
  const double margin = dimension.type() == pb::Dimension::INT ? 0.5 : 0;
  return {std::log(dimension.low() - margin), std::log(dimension.high() + margin)};
}

double number_in_range(const pb::Dimension& dimension, double coordinate) {
  const auto [start, end] = ends_of(dimension);
  const double scaled = std::lerp(start, end, coordinate);
  return std::clamp(dimension.log() ? std::exp(scaled) : scaled, dimension.low(), dimension.high());
}

double coordinate_of_number(const pb::Dimension& dimension, double number) {
  const auto [start, end] = ends_of(dimension);
  return ((dimension.log() ? std::log(number) : number) - start) / (end - start);
}

/// Numbers in order are a scale, on which neighbours are alike.
bool is_scale(const pb::Dimension& dimension) {
  std::vector<double> numbers;
  for (const pb::Value& choice : dimension.choices()) {
    numbers.push_back(parse_number(choice.json()).value_or(NAN));
  }
  return std::ranges::none_of(numbers, [](double number) { return std::isnan(number); }) &&
         (std::ranges::is_sorted(numbers) || std::ranges::is_sorted(numbers, std::greater()));
}

bool same(const pb::Value& one, const pb::Value& other) {
  const auto number = parse_number(one.json());
  return one.json() == other.json() || (number && number == parse_number(other.json()));
}

}  // namespace

Result<Space> Space::of(const pb::Tune& tune) {
  Space space;
  for (const pb::Dimension& dimension : tune.space()) {
    TRY(check_dimension(dimension));
    if (const Result<> added = space.add(dimension); !added) {
      return bad_setting("tune.space." + dimension.name(), "{}", added.error().message);
    }
  }
  for (const std::string& text : tune.constraints()) {
    auto constraint = Constraint::parse(text, space.names_);
    if (!constraint) {
      return bad_setting("tune.constraints", "{}: {}", quote(text), constraint.error().message);
    }
    space.constraints_.push_back(std::move(*constraint));
  }
  return space;
}

Result<> Space::add(const pb::Dimension& dimension) {
  const auto& choices = dimension.choices();
  std::set<std::string> seen;
  for (const pb::Value& choice : choices) {
    if (!seen.insert(choice.json()).second) {
      return bad_input("{} is among its choices twice", choice.json());
    }
  }
  const double levels = is_finite(dimension) ? count_of_values(dimension) : 0;
  if (levels > most_levels) {
    return bad_input("has too many steps; leave 'step' or 'type' out");
  }
  std::vector<Condition> conditions;
  for (const pb::Value& wanted : dimension.when().values()) {
    const auto parent = axis_called(wanted.name());
    if (!parent || axes_[*parent].levels == 0) {
      return bad_input("'when' names {}, which must be written earlier, with choices or steps",
                       quote(wanted.name()));
    }
    Condition& condition = conditions.emplace_back(Condition{*parent, {}});
    const bool any_of = wanted.list() && !coordinate_of(*parent, wanted);
    for (const pb::Value& one :
         any_of ? std::vector(wanted.items().begin(), wanted.items().end()) : std::vector{wanted}) {
      condition.levels.insert(level_at(*parent, TRY(coordinate_of(*parent, one))));
    }
  }
  conditions_.push_back(std::move(conditions));
  dimensions_.push_back(dimension);
  names_.push_back(dimension.name());
  axes_.push_back({static_cast<std::uint64_t>(levels), choices.empty() || is_scale(dimension)});
  return {};
}

double Space::size() const {
  double size = 1;
  for (const Axis& axis : axes_) {
    size *= axis.levels > 0 ? static_cast<double>(axis.levels)
                            : std::numeric_limits<double>::infinity();
  }
  return size;
}

bool Space::has_conditions() const {
  return std::ranges::any_of(conditions_, [](const auto& some) { return !some.empty(); });
}

// ---- One axis

Result<std::size_t> Space::axis_called(const std::string& name) const {
  const auto found = std::ranges::find(names_, name);
  if (found == names_.end()) {
    return bad_input("{} is not in the space; {}", quote(name), suggest(name, names_));
  }
  return static_cast<std::size_t>(found - names_.begin());
}

std::uint64_t Space::level_at(std::size_t axis, double coordinate) const {
  const pb::Dimension& dimension = dimensions_[axis];
  const auto levels = static_cast<double>(axes_[axis].levels);
  const double level = dimension.log()
                           ? std::round(number_in_range(dimension, coordinate)) - dimension.low()
                           : coordinate * levels;
  return static_cast<std::uint64_t>(std::clamp(level, 0.0, levels - 1));
}

double Space::coordinate_of_level(std::size_t axis, std::uint64_t level) const {
  const pb::Dimension& dimension = dimensions_[axis];
  const auto place = static_cast<double>(level);
  return dimension.log() && axes_[axis].levels > 1
             ? coordinate_of_number(dimension, dimension.low() + place)
             : (place + 0.5) / static_cast<double>(axes_[axis].levels);
}

pb::Value Space::value_at(std::size_t axis, double coordinate) const {
  if (axes_[axis].levels > 0) {
    return value_of(dimensions_[axis], level_at(axis, coordinate));
  }
  return value_in_range(dimensions_[axis], number_in_range(dimensions_[axis], coordinate));
}

Result<double> Space::coordinate_of(std::size_t axis, const pb::Value& value) const {
  const pb::Dimension& dimension = dimensions_[axis];
  const double number = parse_number(value.json()).value_or(NAN);
  const auto& choices = dimension.choices();
  if (axes_[axis].levels == 0) {
    // Twelve digits can round a value just past its bound.
    const double coordinate = coordinate_of_number(dimension, number);
    const double slack = 1e-11 * std::abs(number);
    if (number >= dimension.low() - slack && number <= dimension.high() + slack) {
      return std::clamp(coordinate, 0.0, 1.0);
    }
  } else {
    // The choices may have both 1 and 1.0, which a function tells apart.
    auto choice = std::ranges::find(choices, value.json(), &pb::Value::json);
    if (choice == choices.end()) {
      choice = std::ranges::find_if(choices, [&](const auto& one) { return same(one, value); });
    }
    const double level = choices.empty()
                             ? std::round((number - dimension.low()) / step_of(dimension))
                             : static_cast<double>(choice - choices.begin());
    if (level >= 0 && level < static_cast<double>(axes_[axis].levels) &&
        same(value_of(dimension, static_cast<std::uint64_t>(level)), value)) {
      return coordinate_of_level(axis, static_cast<std::uint64_t>(level));
    }
  }
  return bad_input("{} is not a value that {} can take", value.json(), names_[axis]);
}

// ---- Points

const Constraint* Space::snap(Position& position) const {
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    double& coordinate = position[axis];
    coordinate = std::isnan(coordinate) ? 0.5 : std::clamp(coordinate, 0.0, 1.0);
    if (!std::ranges::all_of(conditions_[axis], [&](const Condition& condition) {
          const double parent = position[condition.axis];
          return !std::isnan(parent) && condition.levels.contains(level_at(condition.axis, parent));
        })) {
      coordinate = std::numeric_limits<double>::quiet_NaN();
    } else if (axes_[axis].levels > 0) {
      coordinate = coordinate_of_level(axis, level_at(axis, coordinate));
    }
  }
  const auto lookup = [&](std::size_t axis) -> std::optional<Constraint::Value> {
    if (std::isnan(position[axis])) {
      return std::nullopt;
    }
    const pb::Value value = value_at(axis, position[axis]);
    if (value.json() == "null") {
      return std::nullopt;
    }
    if (value.json() == "true" || value.json() == "false") {
      return value.json() == "true" ? 1.0 : 0.0;
    }
    const auto number = parse_number(value.json());
    return number ? Constraint::Value(*number) : value.text();
  };
  const auto broken =
      std::ranges::find_if(constraints_, [&](const Constraint& one) { return !one.holds(lookup); });
  return broken == constraints_.end() ? nullptr : &*broken;
}

Position Space::grid_position(std::uint64_t index) const {
  Position position(axes_.size());
  for (std::size_t axis = axes_.size(); axis-- > 0; index /= axes_[axis].levels) {
    position[axis] = coordinate_of_level(axis, index % axes_[axis].levels);
  }
  return position;
}

pb::Point Space::point_at(const Position& position) const {
  pb::Point point;
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    if (!std::isnan(position[axis])) {
      *point.add_values() = value_at(axis, position[axis]);
    }
  }
  return point;
}

Result<Position> Space::position_of(const pb::Point& point) const {
  Position position(axes_.size(), std::numeric_limits<double>::quiet_NaN());
  for (const pb::Value& value : point.values()) {
    const std::size_t axis = TRY(axis_called(value.name()));
    position[axis] = TRY(coordinate_of(axis, value));
  }
  return position;
}

Position Space::locate(const pb::Point& point) const {
  Position position(axes_.size(), std::numeric_limits<double>::quiet_NaN());
  for (const pb::Value& value : point.values()) {
    const Result<std::size_t> axis = axis_called(value.name());
    if (!axis) {
      continue;
    }
    const pb::Dimension& dimension = dimensions_[*axis];
    const std::optional<double> number = parse_number(value.json());
    if (const Result<double> coordinate = coordinate_of(*axis, value)) {
      position[*axis] = *coordinate;
    } else if (number && dimension.choices().empty() && dimension.low() < dimension.high()) {
      // What lies further out than the range is wide says no more than that.
      const double beyond =
          dimension.log() && *number <= 0 ? -1 : coordinate_of_number(dimension, *number);
      position[*axis] = std::clamp(beyond, -1.0, 2.0);
    }
  }
  return position;
}

bool Space::contains(const pb::Point& point) const {
  const Result<Position> position = position_of(point);
  if (!position) {
    return false;
  }
  Position snapped = *position;
  const auto is_absent = [](double coordinate) { return std::isnan(coordinate); };
  return snap(snapped) == nullptr &&
         std::ranges::equal(*position, snapped, {}, is_absent, is_absent);
}

double Space::perturbed(std::size_t axis, double coordinate, bool up) const {
  const pb::Dimension& dimension = dimensions_[axis];
  const auto levels = static_cast<double>(axes_[axis].levels);
  if (!axes_[axis].ordered) {
    return coordinate;
  }
  const double number = parse_number(value_at(axis, coordinate).json()).value_or(0);
  if (levels == 0) {
    // No factor would move 0.
    const double step =
        number == 0 ? (dimension.high() - dimension.low()) / 10 : std::abs(number) / 5;
    return std::clamp(coordinate_of_number(dimension, number + (up ? step : -step)), 0.0, 1.0);
  }
  const double places = dimension.choices().empty()
                            ? std::max(1.0, std::round(std::abs(number) / 5 / step_of(dimension)))
                            : 1;
  const double level = static_cast<double>(level_at(axis, coordinate)) + (up ? places : -places);
  return coordinate_of_level(axis, static_cast<std::uint64_t>(std::clamp(level, 0.0, levels - 1)));
}

std::string point_key(const pb::Point& point) {
  std::set<std::string> pairs;
  for (const pb::Value& value : point.values()) {
    const std::optional<double> number = parse_number(value.json());
    // Larger whole numbers, such as seeds, differ in digits that a double lacks.
    const bool exact = number && std::abs(*number) < most_levels;
    pairs.insert(
        fmt::format("{}={}", value.name(), exact ? fmt::format("{}", *number) : value.json()));
  }
  return fmt::format("{}", fmt::join(pairs, "\n"));
}

Result<std::function<bool(const pb::Point&)>> membership_of(const pb::Tune& tune) {
  if (tune.points().empty()) {
    Space checked = TRY(Space::of(tune));
    return [space = std::move(checked)](const pb::Point& point) { return space.contains(point); };
  }
  std::set<std::string> keys;
  for (const pb::Point& point : tune.points()) {
    keys.insert(point_key(point));
  }
  return
      [keys = std::move(keys)](const pb::Point& point) { return keys.contains(point_key(point)); };
}

}  // namespace troupe
