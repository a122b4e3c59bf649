#include "actors/job/policies/sweep.hpp"

#include <algorithm>

#include "actors/base/text.hpp"

namespace troupe {

SweepPolicy::SweepPolicy(JobRun& run, pb::OpenedRun& opened)
    : BatchPolicy(run, run.record().spec(), run.record().spec().trial_count()) {
  for (pb::TrialRecord& record : *opened.mutable_records()) {
    restore(std::move(record));
  }
  std::erase_if(records_,
                [](const auto& entry) { return entry.second.status() == pb::Run::SUCCEEDED; });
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

void SweepPolicy::list_failures(pb::JobResult& result) const {
  constexpr int most = 100;
  for (auto entry = records_.begin(); entry != records_.end() && result.failures_size() < most;
       ++entry) {
    if (entry->second.status() == pb::Run::FAILED) {
      *result.add_failures() = entry->second;
      result.set_exit_code(result.failures(0).exit_code());
    }
  }
}

void SweepPolicy::describe(pb::Progress& progress) {
  BatchPolicy::describe(progress);
  list_failures(*progress.mutable_job());
}

void SweepPolicy::conclude(pb::Run& run) const {
  BatchPolicy::conclude(run);
  pb::JobResult& result = *run.mutable_job();
  list_failures(result);
  const auto count = [&](pb::Run::Status status) {
    return static_cast<std::size_t>(std::ranges::count(statuses_, static_cast<char>(status)));
  };
  if (count(pb::Run::SUCCEEDED) == statuses_.size()) {
    run.set_status(pb::Run::SUCCEEDED);
    result.set_exit_code(0);
  } else if (const auto stopping = run_.stopping(); stopping && count(pb::Run::QUEUED) > 0) {
    run.set_status(*stopping);
    std::ranges::replace(*result.mutable_statuses(), static_cast<char>(pb::Run::QUEUED),
                         static_cast<char>(*stopping));
  } else {
    run.set_status(pb::Run::FAILED);
    run.set_error(fmt::format("{} of {} failed; in trial {}, {}", count(pb::Run::FAILED),
                              count_of(statuses_.size(), "trial"), result.failures(0).index(),
                              result.failures(0).error()));
  }
}

}  // namespace troupe
