#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "actors/client/dispatcher.hpp"
#include "actors/trainer/best_tracker.hpp"
#include "actors/trainer/failure_log.hpp"
#include "actors/trainer/round.hpp"

namespace troupe {

/// Decides which round of evaluations a run needs next, and draws the conclusions from each. Those
/// depend on the results alone, never on their order or timing, except for a time budget.
class TrainingLoop {
public:
  /// What it needs to know of the objective.
  struct Subject {
    bool has_report = false;
    std::size_t observation_size = 0;
    std::string layout = {};
  };

  /// `run` must outlive it.
  TrainingLoop(const pb::Run& run, Subject subject);
  TrainingLoop(const TrainingLoop&) = delete;
  TrainingLoop& operator=(const TrainingLoop&) = delete;
  ~TrainingLoop() = default;

  /// Takes its own parts out of the checkpoint.
  void restore(pb::Checkpoint& checkpoint);
  /// Adds them, except for `best()`.
  void save(pb::Checkpoint& checkpoint) const;
  /// Grows whenever `save` would give something new.
  [[nodiscard]] std::uint64_t revision() const { return revision_; }
  [[nodiscard]] const std::shared_ptr<const Evaluated>& best() const {
    return best_tracker_.best();
  }
  /// Moves the metrics that have not been saved into `progress`.
  void take_metrics(pb::SaveProgress& progress);

  /// Null once the run has succeeded. `seconds` is the time that this attempt has taken.
  Result<const Round*> next_round(const Parameters& parameters, double seconds);
  void describe(pb::Batch& batch) const;

  /// Takes what a result has beside its rewards. `first` is the first evaluation of its batch.
  void note_result(const pb::BatchResult& result, std::uint32_t first);
  /// Fails if the objective is not worth going on with.
  Result<> note_news(Dispatcher::News news);
  /// Takes the round's rewards or costs. Returns an update if the model is to learn from them.
  Result<std::optional<pb::Update>> conclude(std::span<const double> values);

  // These two are of the update that `conclude` has just returned.
  [[nodiscard]] double mean_reward() const { return latest_mean_; }
  void note_rate(double lr) { unsaved_.mutable_metrics()->rbegin()->set_lr(lr); }

  /// For the user, since this was last asked.
  std::vector<std::string> take_notices() { return std::exchange(notices_, {}); }
  [[nodiscard]] const pb::TrainTotals& totals() const { return totals_; }
  void fill_result(pb::TrainResult& result) const;

private:
  using Purpose = Round::Purpose;

  Result<std::optional<Round>> plan();
  Round plan_generation();
  [[nodiscard]] Round plan_center(Purpose purpose) const;
  [[nodiscard]] std::optional<Round> plan_baselines(std::span<const std::uint32_t> wanted) const;
  [[nodiscard]] Corpus::Items scored_items() const;

  Result<> conclude_baselines(std::span<const double> costs);
  std::optional<pb::Update> conclude_generation(std::span<const double> values);
  void note_flatness(const pb::GenerationMetrics& metrics);
  void conclude_validation(std::span<const double> values);
  Result<> conclude_scoring(std::span<const double> values);
  void count_failures_against_items(std::span<const double> costs);
  void set_aside(std::uint32_t item, const Error& trouble);
  void learn_observations(std::span<const double> values);

  const pb::RunSpec& spec_;
  const pb::Train& train_;
  Subject subject_;
  pb::TrainTotals totals_;
  /// As things stood before the latest generations, if nothing succeeded in those. Checkpoints
  /// leave them out, so that a run that is resumed after an outage repeats them.
  std::optional<pb::Checkpoint> before_barren_;
  double earlier_seconds_;
  std::uint64_t revision_ = 0;

  Corpus corpus_;
  pb::Observations observations_;
  BestTracker best_tracker_;
  FailureLog failures_;

  Parameters parameters_;
  Round round_;
  double latest_mean_ = 0;
  bool round_has_success_ = false;
  bool round_concluded_ = true;
  bool scored_ = false;
  bool reported_ = false;

  pb::TrainResult result_;
  pb::SaveProgress unsaved_;
  std::vector<std::string> notices_;
  std::size_t told_of_items_ = 0;
  bool told_of_skipping_ = false;
  bool told_of_flatness_ = false;
};

}  // namespace troupe
