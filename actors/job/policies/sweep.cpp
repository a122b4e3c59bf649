#include "actors/job/policies/sweep.hpp"

#include "actors/base/text.hpp"
#include "actors/experiment/trial_rows.hpp"

namespace troupe {

SweepPolicy::SweepPolicy(JobRun& run, pb::OpenedRun& opened)
    : BatchPolicy(run, run.record().spec(), run.record().spec().trial_count()) {
  restore_all(opened);
}

void SweepPolicy::close(const Attempt& attempt) {
  BatchPolicy::close(attempt);
  const pb::TrialRecord& record = record_of(attempt.id().trial());
  if (record.status() == pb::Run::FAILED) {
    notify(record.index(), record.error());
  } else if (record.status() == pb::Run::SUCCEEDED) {
    records_.erase(attempt.id().trial());
  }
}

const pb::TrialRecord* SweepPolicy::first_failure() const {
  const std::size_t trial = statuses_.find(static_cast<char>(pb::Run::FAILED));
  return trial == std::string::npos ? nullptr : &records_.at(trial);
}

void SweepPolicy::describe(pb::Progress& progress) {
  BatchPolicy::describe(progress);
  if (const pb::TrialRecord* first = first_failure()) {
    progress.mutable_job()->set_exit_code(first->exit_code());
  }
}

void SweepPolicy::conclude(pb::Run& run) const {
  BatchPolicy::conclude(run);
  pb::JobResult& result = *run.mutable_job();
  const pb::TrialRecord* first = first_failure();
  if (first != nullptr) {
    result.set_exit_code(first->exit_code());
  }
  const auto count = [&](pb::Run::Status status) { return trials_with(result, status); };
  if (count(pb::Run::SUCCEEDED) + count(pb::Run::CANCELLED) == statuses_.size()) {
    run.set_status(pb::Run::SUCCEEDED);
    result.set_exit_code(0);
  } else if (const auto stopping = run_.stopping(); stopping && count(pb::Run::QUEUED) > 0) {
    run.set_status(*stopping);
    count_unfinished_as(*stopping, result);
  } else if (first != nullptr) {
    run.set_status(pb::Run::FAILED);
    run.set_error(fmt::format("{} of {} failed; in trial {}, {}", count(pb::Run::FAILED),
                              count_of(statuses_.size(), "trial"), first->index(), first->error()));
  }
}

}  // namespace troupe
