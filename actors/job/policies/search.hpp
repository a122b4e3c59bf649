#pragma once

#include "actors/job/policies/batch.hpp"

namespace troupe {

/// Runs the trials that the run's tuner chooses, and scores them. If the search has a `run_best`,
/// it then hands over to a gang that runs the winner.
class SearchPolicy final : public BatchPolicy {
public:
  /// Takes the records out of `opened`.
  SearchPolicy(JobRun& run, pb::OpenedRun& opened);

  void advance() override;
  [[nodiscard]] bool finished() const override { return concluded_ && BatchPolicy::finished(); }
  bool start(const pb::AllocationGranted& grant) override;
  void follow(const Attempt& attempt) override;
  Result<> cancel_trial(std::uint64_t trial) override;
  void take_advice(const Result<pb::TunerAdvice>& advice) override;
  void describe(pb::Progress& progress) override;
  void conclude(pb::Run& run) const override;

private:
  pb::AttemptRecord judge(pb::TrialRecord& record, const Attempt& attempt) override;
  void set_status(pb::TrialRecord& record, pb::Run::Status status) override;

  void add_trial(const pb::Trial& trial);
  /// Deletes the checkpoints that no stage will start from, once all that says so is stored.
  void free_spent(const pb::TunerAdvice& advice);

  void keep_results(const pb::Trial& trial);

  [[nodiscard]] const pb::Tune& tune() const { return spec_.experiment().tune(); }
  /// How long the search has been going, over all of its submissions.
  [[nodiscard]] double seconds() const {
    return earlier_seconds_ + to_seconds(table_.now - first_start_.value_or(table_.now));
  }

  /// Trials: those that the tuner has yet to hear of, and those still to end. Only these have a
  /// record in memory.
  std::set<std::uint64_t> untold_;
  std::set<std::uint64_t> unfinished_;
  /// The tokens of attempts that the tuner has stopped.
  std::set<std::uint64_t> stopped_early_;
  /// The attempt of each trial when the tuner last heard of it. No stop holds for a later one.
  std::map<std::uint64_t, std::uint64_t> asked_about_;
  bool asking_ = false;
  bool exhausted_ = false;
  bool concluded_ = false;
  std::string error_;
  /// Why early stopping leaves some trials alone.
  std::vector<std::string> notes_;
  /// What earlier winners have left of the record of `run_best`: its count of attempts.
  pb::TrialRecord best_record_;
  double earlier_seconds_ = 0;
  std::optional<Instant> first_start_;
};

}  // namespace troupe
