#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace troupe {

/// A point of a search space, with a coordinate from 0 to 1 on each axis. Logarithmic ranges are
/// even in it. An axis whose condition does not hold has NaN.
using Position = std::vector<double>;

struct Axis {
  /// How many values it has. 0: it is continuous.
  std::uint64_t levels = 0;
  /// Otherwise its values are choices, and neighbours are no more alike than others.
  bool ordered = true;
};

struct Observation {
  enum class State : std::uint8_t { running, scored, failed };

  Position position;
  State state = State::running;
  /// Lower is better. Several objectives are combined, with other weights each time.
  double loss = 0;
  /// With several objectives: each one's own loss.
  std::vector<double> losses = {};
  /// The space has changed, and no longer has this point. Its coordinates may lie beyond 0 and 1,
  /// and one whose choice is gone is NaN.
  bool outside = false;
};

/// A search as it stands.
class Search {
public:
  virtual ~Search() = default;

  [[nodiscard]] virtual std::span<const Axis> axes() const = 0;
  /// Every trial so far, in order.
  [[nodiscard]] virtual std::span<const Observation> history() const = 0;
  /// The same for all trials of a run.
  [[nodiscard]] virtual std::uint64_t seed() const = 0;

  /// Moves it to the nearest point that the space has. False if that breaks a constraint, or has
  /// been tried.
  virtual bool admit(Position& position) const = 0;
};

/// Chooses each trial of `tune`. A suggestion must depend on its arguments alone, so that a resumed
/// search goes on as it would have.
class Searcher {
public:
  static constexpr std::string_view kind = "searcher";

  virtual ~Searcher() = default;

  /// Whether its choices follow the trials' results, so that the search must have a `metric`.
  [[nodiscard]] virtual bool needs_metric() const { return false; }
  /// Whether it leaves every choice to the order of the grid, rather than to chance.
  [[nodiscard]] virtual bool follows_grid() const { return false; }

  /// Nothing leaves the choice to chance. `memo` is stored with the trial, and handed back next
  /// time.
  virtual std::optional<Position> suggest(const Search& search, std::vector<double>& memo) = 0;
};

}  // namespace troupe
