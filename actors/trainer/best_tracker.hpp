#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "actors/runtime/shared_parameters.hpp"
#include "messages/state.pb.h"

namespace troupe {

/// Parameters that were evaluated, and how. A candidate's vector is built only when it is saved.
struct Evaluated {
  [[nodiscard]] pb::Policy policy() const;

  Parameters parameters;
  pb::Observations observations;
  /// Absent for the center.
  std::optional<std::size_t> candidate = {};
  std::uint64_t seed = 0;
  std::uint64_t generation = 0;
};

/// Judges a run's progress: which parameters are the best so far, and whether to stop. It goes by
/// validations if the run has them, and by generations otherwise. Its marks are kept in the totals.
class BestTracker {
public:
  BestTracker(const pb::RunSpec& spec, pb::TrainTotals& totals);

  void restore(const pb::Policy& best);
  /// Null if nothing has been evaluated, or the run does not keep it.
  [[nodiscard]] const std::shared_ptr<const Evaluated>& best() const { return best_; }

  [[nodiscard]] bool validation_due() const;
  void note_validation(std::optional<double> reward, const Parameters& parameters,
                       const pb::Observations& observations);
  /// Once the totals have counted it.
  void note_generation(std::span<const double> rewards, const pb::GenerationMetrics& metrics,
                       const Parameters& parameters, const pb::Observations& observations);
  /// In its place, if too much of the generation failed.
  void note_unscored_generation();

  /// The key under `train` that ends the run now, or nothing.
  [[nodiscard]] std::string_view stop_reason() const;

private:
  void postpone_plateau(std::uint64_t generations);
  void note_gain(double reward);
  [[nodiscard]] bool beats_best(double reward) const;
  void set_mark(pb::Mark& mark, std::optional<double> reward) const;

  const pb::Train& train_;
  std::uint64_t seed_;
  bool validates_;
  bool keeps_best_;
  pb::TrainTotals& totals_;
  std::shared_ptr<const Evaluated> best_;
};

}  // namespace troupe
