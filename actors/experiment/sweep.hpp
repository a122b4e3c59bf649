#pragma once

// The `tune` section. A sweep is a plain grid or list, whose trials are known by their numbers
// alone. Anything more is a search, whose trials a tuner chooses. Errors' keys are paths in the
// experiment.

#include <cstdint>
#include <optional>

#include "actors/experiment/part_traits.hpp"
#include "messages/state.pb.h"
#include "troupe/error.hpp"

namespace troupe {

inline constexpr std::uint64_t max_trials = 1'000'000;
/// A search's tuner holds every trial in memory and looks at them all to choose the next, so the
/// time that a search spends choosing grows with the square of this.
inline constexpr std::uint64_t max_searched = 20'000;
/// The variable in which a trial around `train` gets its experiment.
inline constexpr const char* trial_variable = "TROUPE_TRIAL_EXPERIMENT";

/// The variable in which a trial of a W&B sweep gets its values, for `wandb.config`.
inline constexpr const char* wandb_variable = "TROUPE_WANDB_CONFIG";

bool is_search(const pb::RunSpec& spec);
inline bool runs_best(const pb::Tune& tune) {
  return tune.has_run_best() && tune.run_best() != "false";
}

inline bool is_finished(const pb::Trial& trial) {
  return trial.status() == pb::Run::SUCCEEDED || trial.status() == pb::Run::FAILED ||
         trial.status() == pb::Run::STOPPED || trial.status() == pb::Run::CANCELLED;
}

inline bool has_value(const pb::Trial& trial) { return !trial.values().empty(); }

/// One of a run's jobs: a numbered trial, or the job of `run_best`. A run without `tune` has only
/// trial 0.
struct JobId {
  bool best = false;
  std::uint64_t trial = 0;

  /// These two are for any message with these two fields.
  static JobId of(const auto& message) { return {message.best(), message.trial()}; }
  void write_to(auto& message) const {
    message.set_best(best);
    message.set_trial(trial);
  }

  /// The name of a trial's folders.
  [[nodiscard]] std::string name() const { return best ? "best" : std::to_string(trial); }
  /// The reverse.
  static std::optional<JobId> parse(std::string_view name);

  auto operator<=>(const JobId&) const = default;
};

inline constexpr JobId best_job{.best = true};

Result<> check_dimension(const pb::Dimension& dimension);
bool is_finite(const pb::Dimension& dimension);
// The next three functions are for a dimension with a finite number of values.
double step_of(const pb::Dimension& dimension);
double count_of_values(const pb::Dimension& dimension);
pb::Value value_of(const pb::Dimension& dimension, std::uint64_t index);
/// The number as a script gets it. A float always looks like one, as 1.0 does.
pb::Value value_in_range(const pb::Dimension& dimension, double number);

/// A value for a placeholder that Troupe fills in itself, such as a budget.
pb::Value number_called(const std::string& name, double number);
/// Checks that this can be a placeholder's name. `key` is for the error.
Result<> check_name(const std::string& key, const std::string& name);

/// Checks that `tune` has either a space or points, and that all points have the same names.
Result<> check_points(const pb::Tune& tune);
/// Checks that every dimension is finite.
Result<> check_grid(const pb::Tune& tune);

/// Checks a sweep, and counts its trials.
Result<std::uint64_t> count_trials(const pb::Tune& tune);
/// The values of one trial of a checked sweep. The last dimension varies fastest.
pb::Point trial_point(const pb::Tune& tune, std::uint64_t index);

}  // namespace troupe
