#pragma once

#include <deque>

#include "actors/experiment/sweep.hpp"
#include "actors/job/job_run.hpp"
#include "actors/job/scoring.hpp"

namespace troupe {

/// What gangs, sweeps and searches have in common: a queue of trials, each of which runs the job's
/// command until that succeeds or is out of restarts. A gang has one trial.
class BatchPolicy : public Policy {
public:
  void advance() override;
  void tick() override;
  [[nodiscard]] bool finished() const override {
    return queue_ && queue_->empty() && delayed_.empty();
  }

  [[nodiscard]] const pb::AllocationRequest& request() const override { return request_; }
  bool start(const pb::AllocationGranted& grant) override;
  void revoke(const pb::AllocationRevoked& revoked, Attempt* attempt) override;
  [[nodiscard]] bool elastic() const override;

  bool adopt(const pb::AssignmentId& id) override;
  void follow(const Attempt& attempt) override;
  void close(const Attempt& attempt) override;
  Result<> cancel_trial(std::uint64_t trial) override;

  void notify(std::uint64_t trial, const std::string& text) override;
  void describe(pb::Progress& progress) override;
  void conclude(pb::Run& run) const override;

protected:
  using Allocations = std::vector<pb::Allocation>;

  /// `spec` outlives it. `best` says that its one trial is the job of `run_best`.
  BatchPolicy(JobRun& run, const pb::RunSpec& spec, std::size_t trials, bool best = false);

  // The steps that differ between policies.

  virtual pb::AllocationRequest next_request() { return request_; }
  /// Called when the job has waited for nodes for longer than its `join_timeout`.
  virtual void give_up(const std::string& why) { run_.stop(pb::Run::FAILED, why); }
  /// Sends the nodes their assignments.
  virtual void launch(const pb::AssignmentId& id, const pb::TrialRecord& record,
                      const Allocations& allocations);
  /// Says why the attempt ended, and what follows.
  virtual pb::AttemptRecord judge(pb::TrialRecord& record, const Attempt& attempt);
  /// Moves the trial on as the outcome says.
  virtual void settle(pb::TrialRecord& record, const pb::AttemptRecord& outcome);
  /// `again` says that the trial will have another attempt.
  virtual void release(std::uint64_t token, bool again);
  virtual void set_status(pb::TrialRecord& record, pb::Run::Status status);

  /// Takes up a record from the store.
  void restore(pb::TrialRecord record);
  /// Takes up all that the store knows of the trials, and takes the records out of `opened`.
  void restore_all(pb::OpenedRun& opened);
  /// Fills in the action, unless the attempt has succeeded.
  void choose_next(pb::TrialRecord& record, const Attempt& attempt,
                   pb::AttemptRecord& outcome) const;
  /// Sends the assignments for processes that form one world, and returns their nodes.
  Attempt::Nodes launch_world(const pb::AssignmentId& id, const pb::TrialRecord& record,
                              const Allocations& world);
  /// For a run that ends before all of its trials have.
  static void count_unfinished_as(pb::Run::Status status, pb::JobResult& result);
  /// Whether all of the attempt's nodes have a link.
  [[nodiscard]] bool is_audible(const Attempt& attempt) const;
  [[nodiscard]] const pb::Job& job() const { return spec_.experiment().job(); }
  [[nodiscard]] JobId job_id(std::uint64_t trial) const { return {best_, trial}; }
  pb::TrialRecord& record_of(std::uint64_t trial);
  /// Adds rows for that trial to the run's metric files.
  KeepValue keeper_of(std::uint64_t trial);

  JobRun& run_;
  TableState& table_;
  const pb::RunSpec& spec_;
  const bool best_;
  pb::AllocationRequest request_;
  /// A Run.Status for each trial.
  std::string statuses_;
  /// Of the trials that have been started, until their policy has no more use for them.
  std::map<std::uint64_t, pb::TrialRecord> records_;
  /// The trials that wait for an attempt. It is filled once all nodes have been heard.
  std::optional<std::deque<std::uint64_t>> queue_;

private:
  /// Deletes the trial's older checkpoints, except `spare`, once the latest is on record.
  void prune(const pb::TrialRecord& record, const std::string& spare);
  void note_progress(pb::TrialRecord& record, const Attempt& attempt);
  /// Counts an attempt that was lost without progress. Returns why the trial must fail, or "".
  std::string note_loss(pb::TrialRecord& record, std::uint32_t attempt,
                        const std::string& how) const;
  /// For an attempt that has ended the trial, or one of its stages.
  void record_results(pb::TrialRecord& record, const Attempt& attempt, bool complete);
  /// Puts the trial back into the queue, after a pause if it keeps being lost.
  void requeue(std::uint64_t trial);

  /// The trials that go back into the queue later, by when.
  std::multimap<Instant, std::uint64_t> delayed_;
  Instant waiting_since_;
  std::uint64_t restarts_ = 0;
  unsigned notices_ = 0;
  bool told_of_unrecorded_ = false;
  /// The checkpoint that each trial's attempt started from, which it may yet read.
  std::map<std::uint64_t, std::string> restored_;
};

}  // namespace troupe
