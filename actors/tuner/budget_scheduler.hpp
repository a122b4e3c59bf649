#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "actors/experiment/space.hpp"
#include "messages/trials.pb.h"
#include "troupe/registry.hpp"

namespace troupe {

/// Decides how far each trial of a search with a `budget` trains. A trial that has finished a stage
/// is STOPPED, until a plan has it train further. Plans depend on their arguments alone.
class BudgetScheduler {
public:
  static constexpr std::string_view kind = "scheduler";

  struct Standing {
    const pb::Tune& tune;
    const Space& space;
    std::uint64_t seed;
    /// Packed, and with their repeats merged.
    std::span<const pb::Trial> trials;
    /// Whether the search could propose a further trial, and whether it has time left.
    bool may_start;
    bool in_time;
  };

  /// One trial trains on, to this total. With `copy_values`, a copy of it does so with those.
  struct Move {
    const pb::Trial* trial;
    double budget;
    std::optional<pb::Point> copy_values = {};
  };

  /// What to do when there is room. If it has neither, the search waits for results, or is over.
  struct Plan {
    std::vector<Move> moves = {};
    std::size_t new_trials = 0;
  };

  virtual ~BudgetScheduler() = default;

  /// Checks the `tune` section, and fills in what that leaves to the scheduler. Returns how many
  /// copies the search may make. An error's key is a path in the experiment.
  virtual Result<std::uint64_t> complete(pb::Tune& tune) const = 0;
  [[nodiscard]] virtual double first_budget(const pb::Budget& budget) const = 0;
  [[nodiscard]] virtual Plan plan(const Standing& standing) const = 0;
};

void register_halving(Registry& registry);
void register_pbt(Registry& registry);

}  // namespace troupe
