// What a JobRun tells others.

#include <fmt/core.h>

#include <algorithm>

#include "actors/base/text.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/job/job_run.hpp"

namespace troupe {
namespace {

constexpr int max_failures_listed = 100;
constexpr unsigned max_notices_of_trials = 10;

void add_summary(pb::JobResult& result, const pb::Trial& trial) {
  constexpr std::size_t longest_error = 300;
  pb::Trial& summary = *result.add_trials() = trial;
  summary.clear_readings();
  summary.clear_memo();
  summary.clear_edits();
  const std::string& error = trial.error();
  summary.set_error(error.size() <= longest_error
                        ? error
                        : fmt::format("{}\n  {}",
                                      error.substr(0, error.find('\n')).substr(0, longest_error),
                                      last_line(error).substr(0, longest_error)));
}

}  // namespace

void JobRun::set_pending_reason(const std::string& reason) {
  if (waits_for_room() && std::exchange(pending_reason_, reason) != reason) {
    desk_.changed.try_emplace(run_.id(), this);
  }
}

void JobRun::notify(std::uint64_t record, const std::string& text) {
  const bool sweep = run_.spec().experiment().has_tune();
  if (sweep && ++notices_ > max_notices_of_trials + 1) {
    return;
  }
  pb::Notice& notice = desk_.notices.emplace_back();
  notice.set_run(run_.id());
  notice.set_text(sweep ? fmt::format("trial {}: {}", record, text) : text);
  if (notices_ > max_notices_of_trials) {
    notice.set_text("more trials have had trouble; `troupe status` has the rest");
  }
}

pb::Scalar& JobRun::keep_value(const std::string& name, double value) {
  pb::Scalar& scalar = *(*desk_.unsaved.mutable_runs())[run_.id()].add_scalars();
  scalar.set_time(desk_.wall_time());
  scalar.set_name(name);
  scalar.set_value(value);
  return scalar;
}

pb::JobResult JobRun::job_result() const {
  pb::JobResult result;
  result.set_restarts(restarts_);
  result.set_statuses(statuses_);
  if (search_) {
    result.mutable_early_stop_notes()->Assign(search_->notes.begin(), search_->notes.end());
  }
  for (auto entry = records_.begin();
       entry != records_.end() && !search_ && result.failures_size() < max_failures_listed;
       ++entry) {
    if (entry->second.status() == pb::Run::FAILED) {
      *result.add_failures() = entry->second;
    }
  }
  if (search_ && solo()) {
    (*result.mutable_best() = records_.at(best_unit)).clear_context();
    result.mutable_best()->set_status(static_cast<pb::Run::Status>(best_status_));
  }
  if (const auto record = records_.find(search_ ? best_unit : 0);
      solo() && record != records_.end()) {
    pb::JobContext& context = *result.mutable_context() = record->second.context();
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

pb::Progress JobRun::take_progress() {
  pb::Progress progress;
  progress.set_run(run_.id());
  *progress.mutable_job() = job_result();
  for (const std::uint64_t index :
       search_ ? std::exchange(search_->unshown, {}) : std::set<std::uint64_t>()) {
    add_summary(*progress.mutable_job(), records_.at(index).trial());
  }
  *progress.mutable_places() = assigned_nodes_.places();
  progress.set_queued(statuses_.find_first_not_of(static_cast<char>(pb::Run::QUEUED)) ==
                      std::string::npos);
  if (!unheard_.empty()) {
    progress.set_waiting(fmt::format("{} that ran it before must report, or its lease run out",
                                     unheard_.size() == 1 ? "a node" : "each node"));
  } else if (waits_for_room()) {
    progress.set_waiting(
        membership_.in_last_call() && !pending_reason_.empty()
            ? fmt::format("it waits up to {1} for {0} nodes, then starts on {2} or more",
                          job().nodes().max(), format_seconds(job().last_call()),
                          job().nodes().min())
            : pending_reason_);
  }
  return progress;
}

void JobRun::conclude_search(const Searching& search, pb::Run& run) const {
  *run.mutable_spec()->mutable_experiment() = search.experiment;
  pb::JobResult& job = *run.mutable_job();
  const auto unfinished = stopping_.value_or(pb::Run::INTERRUPTED);
  for (std::uint64_t index = 0; index < statuses_.size(); ++index) {
    add_summary(job, records_.at(index).trial());
    if (pb::Trial& trial = *job.mutable_trials()->rbegin(); !is_finished(trial)) {
      trial.set_status(unfinished == pb::Run::FAILED ? pb::Run::INTERRUPTED : unfinished);
      (*job.mutable_statuses())[index] = static_cast<char>(trial.status());
    }
  }
  if (!search.error.empty() || (solo() && best_status_ == pb::Run::FAILED)) {
    run.set_status(pb::Run::FAILED);
    run.set_error(solo() ? "with the best values, " + job.best().error() : search.error);
    job.set_exit_code(solo() ? job.best().exit_code() : 1);
  } else if (search.concluded && (!solo() || best_status_ == pb::Run::SUCCEEDED)) {
    run.set_status(pb::Run::SUCCEEDED);
    job.set_exit_code(0);
  } else {
    run.set_status(unfinished);
    if (solo()) {
      job.mutable_best()->set_status(unfinished);
    }
  }
}

pb::Run JobRun::result() const {
  pb::Run run = run_;
  pb::JobResult& job = *run.mutable_job() = job_result();
  *run.mutable_places() = assigned_nodes_.places();
  const auto count = [&](pb::Run::Status status) {
    return static_cast<std::size_t>(std::ranges::count(statuses_, static_cast<char>(status)));
  };
  if (search_) {
    conclude_search(*search_, run);
  } else if (count(pb::Run::SUCCEEDED) == statuses_.size()) {
    run.set_status(pb::Run::SUCCEEDED);
    job.set_exit_code(0);
  } else if (stopping_ && count(pb::Run::QUEUED) > 0) {
    run.set_status(*stopping_);
    std::ranges::replace(*job.mutable_statuses(), static_cast<char>(pb::Run::QUEUED),
                         static_cast<char>(*stopping_));
  } else {
    const pb::TrialRecord& first = job.failures(0);
    run.set_status(pb::Run::FAILED);
    run.set_error(run.spec().experiment().has_tune()
                      ? fmt::format("{} of {} failed; in trial {}, {}", count(pb::Run::FAILED),
                                    count_of(statuses_.size(), "trial"), first.index(),
                                    first.error())
                      : first.error());
  }
  if (run.status() == pb::Run::FAILED && run.error().empty()) {
    run.set_error(stop_error_);
  }
  return run;
}

}  // namespace troupe
