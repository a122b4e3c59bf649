// What a JobRun tells others.

#include <fmt/core.h>

#include <algorithm>

#include "actors/base/text.hpp"
#include "actors/job/job_run.hpp"

namespace troupe {
namespace {

constexpr int max_failures_listed = 100;
constexpr unsigned max_notices_of_trials = 10;

}  // namespace

void JobRun::set_obstacle(const std::string& reason) {
  if (waits_for_room() && std::exchange(obstacle_, reason) != reason) {
    desk_.changed.insert(this);
  }
}

void JobRun::notify(std::uint64_t unit, const std::string& text) {
  const bool sweep = run_.spec().experiment().has_tune();
  if (sweep && ++notices_ > max_notices_of_trials + 1) {
    return;
  }
  pb::Notice& notice = desk_.notices.emplace_back();
  notice.set_run(run_.id());
  notice.set_text(sweep ? fmt::format("trial {}: {}", unit, text) : text);
  if (notices_ > max_notices_of_trials) {
    notice.set_text("more trials have had trouble; `troupe status` has the rest");
  }
}

pb::JobResult JobRun::job_result() const {
  pb::JobResult result;
  result.set_restarts(restarts_);
  result.set_statuses(statuses_);
  for (auto entry = units_.begin();
       entry != units_.end() && result.failures_size() < max_failures_listed; ++entry) {
    if (entry->second.status() == pb::Run::FAILED) {
      *result.add_failures() = entry->second;
    }
  }
  if (solo() && units_.contains(0)) {
    pb::JobContext& context = *result.mutable_context() = units_.at(0).context();
    if (!attempts_.empty() && (stopping_ || attempts_.begin()->second.decided())) {
      context.set_stage(pb::JobContext::STOPPING);
    } else if (ending_) {
      context.set_stage(pb::JobContext::STOPPED);
      context.set_pending(pb::AttemptRecord::NONE);
    }
  }
  if (!result.failures().empty()) {
    result.set_exit_code(result.failures(0).exit_code());
  }
  return result;
}

pb::Progress JobRun::progress() const {
  pb::Progress progress;
  progress.set_run(run_.id());
  *progress.mutable_job() = job_result();
  *progress.mutable_places() = roll_.places();
  progress.set_queued(statuses_.find_first_not_of(static_cast<char>(pb::Run::QUEUED)) ==
                      std::string::npos);
  if (!unheard_.empty()) {
    progress.set_waiting(fmt::format("{} that ran it before must report, or its lease run out",
                                     unheard_.size() == 1 ? "a node" : "each node"));
  } else if (waits_for_room()) {
    progress.set_waiting(obstacle_);
  }
  return progress;
}

pb::Run JobRun::result() const {
  pb::Run run = run_;
  pb::JobResult& job = *run.mutable_job() = job_result();
  *run.mutable_places() = roll_.places();
  const auto count = [&](pb::Run::Status status) {
    return static_cast<std::size_t>(std::ranges::count(statuses_, static_cast<char>(status)));
  };
  if (count(pb::Run::SUCCEEDED) == statuses_.size()) {
    run.set_status(pb::Run::SUCCEEDED);
    job.set_exit_code(0);
  } else if (stopping_ && count(pb::Run::QUEUED) > 0) {
    run.set_status(*stopping_);
    std::ranges::replace(*job.mutable_statuses(), static_cast<char>(pb::Run::QUEUED),
                         static_cast<char>(*stopping_));
  } else {
    const pb::Unit& first = job.failures(0);
    run.set_status(pb::Run::FAILED);
    run.set_error(run.spec().experiment().has_tune()
                      ? fmt::format("{} of {} failed; in trial {}, {}", count(pb::Run::FAILED),
                                    count_of(statuses_.size(), "trial"), first.index(),
                                    first.error())
                      : first.error());
  }
  return run;
}

}  // namespace troupe
