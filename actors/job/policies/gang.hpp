#pragma once

#include "actors/job/policies/batch.hpp"
#include "actors/job/policies/membership.hpp"
#include "actors/job/policies/node_check.hpp"

namespace troupe {

/// Runs one job, whose processes start and restart together. Unlike a sweep's trial it keeps a
/// history and its place in the queue, checks and quarantines nodes, and may grow or shrink.
class GangPolicy final : public BatchPolicy {
public:
  /// `spec` outlives it.
  GangPolicy(JobRun& run, const pb::RunSpec& spec, pb::TrialRecord record, bool best = false);
  /// The job of `run_best`. The record's trial is the search's winner.
  static std::unique_ptr<Policy> for_winner(JobRun& run, pb::TrialRecord record);

  void tick() override;
  void wind_down() override { membership_.release_all(); }
  void take_spare(const pb::AllocationGranted& grant) override { membership_.take_grant(grant); }
  void revoke(const pb::AllocationRevoked& revoked, Attempt* attempt) override;
  void note_unplaceable(std::uint64_t token) override;
  void follow(const Attempt& attempt) override;

  void notify(std::uint64_t /*trial*/, const std::string& text) override { run_.notify(text); }
  void describe(pb::Progress& progress) override;
  void conclude(pb::Run& run) const override;

private:
  pb::AllocationRequest next_request() override;
  void give_up(const std::string& why) override;
  void launch(const pb::AssignmentId& given, const pb::TrialRecord& record,
              const Allocations& allocations) override;
  pb::AttemptRecord judge(pb::TrialRecord& record, const Attempt& attempt) override;
  void release(std::uint64_t token, bool again) override;
  void add_to(pb::JobResult& result) const;

  /// The spec of the winner's job, which is not the run's own.
  std::unique_ptr<pb::RunSpec> own_spec_;
  Membership membership_;
  NodeCheck check_;
};

}  // namespace troupe
