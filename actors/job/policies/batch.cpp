#include "actors/job/policies/batch.hpp"

#include <algorithm>
#include <limits>

#include <fmt/ranges.h>
#include "actors/base/text.hpp"
#include "actors/experiment/command.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/trial_rows.hpp"
#include "actors/job/avoided_nodes.hpp"
#include "actors/job/diagnosis.hpp"
#include "actors/job/job_context.hpp"
#include "actors/job/job_plan.hpp"
#include "actors/store/files/folder.hpp"

namespace troupe {
namespace {

using Record = pb::AttemptRecord;

/// The scheduler is asked for this many allocations at a time, however many trials wait.
constexpr std::size_t max_requests = 128;
/// A sweep may have a great many failures. Their logs have the rest.
constexpr std::size_t max_records_with_detail = 1000;
constexpr unsigned max_notices_of_trials = 10;

}  // namespace

BatchPolicy::BatchPolicy(JobRun& run, const pb::RunSpec& spec, std::size_t trials, bool best)
    : run_(run),
      table_(run.table()),
      spec_(spec),
      best_(best),
      request_(request_for_job(spec)),
      statuses_(trials, pb::Run::QUEUED) {}

void BatchPolicy::restore(pb::TrialRecord record) {
  restarts_ += record.restarts();
  if (record.index() < statuses_.size() && record.status() != pb::Run::RUNNING) {
    statuses_[record.index()] = static_cast<char>(record.status());
  }
  records_[record.index()].Swap(&record);
}

void BatchPolicy::restore_all(pb::OpenedRun& opened) {
  statuses_.replace(0, opened.statuses().size(), opened.statuses());
  restarts_ = opened.other_restarts();
  for (pb::TrialRecord& record : *opened.mutable_records()) {
    restore(std::move(record));
  }
}

bool BatchPolicy::elastic() const { return is_elastic(job()); }

// ---- Starting attempts

void BatchPolicy::advance() {
  if (!queue_ && run_.all_heard()) {
    queue_.emplace();
    for (std::uint64_t trial = 0; trial < statuses_.size(); ++trial) {
      if (statuses_[trial] == pb::Run::QUEUED) {
        queue_->push_back(trial);
      }
    }
  }
  const pb::Tune& tune = spec_.experiment().tune();
  const std::size_t parallel =
      tune.has_parallel() ? tune.parallel() : std::numeric_limits<std::size_t>::max();
  while (queue_ && run_.awaited() < std::min(max_requests, queue_->size()) &&
         run_.awaited() + run_.attempts().size() < parallel) {
    waiting_since_ = table_.now;
    request_ = next_request();
    run_.request(request_);
  }
}

bool BatchPolicy::start(const pb::AllocationGranted& grant) {
  if (!queue_ || queue_->empty()) {
    return false;
  }
  pb::TrialRecord& record = record_of(queue_->front());
  queue_->pop_front();
  if (record.cancelled()) {
    set_status(record, pb::Run::CANCELLED);
    return false;
  }
  // An attempt that no node has reported since a restart was lost together with the coordinator.
  if (record.started() > record.closed() && !is_embedded(spec_)) {
    record.set_closed(record.started());
    if (const std::string verdict = note_loss(record, record.started(),
                                              "its nodes were lost while the coordinator was away");
        !verdict.empty()) {
      record.set_error(verdict);
      record.set_exit_code(1);
      set_status(record, pb::Run::FAILED);
      return false;
    }
  }
  record.set_started(record.started() + 1);
  renew_readings(spec_.experiment().metrics(), *record.mutable_readings());
  const Allocations allocations = in_rank_order(grant, request_);
  pb::AssignmentId id;
  id.set_run(run_.record().id());
  job_id(record.index()).write_to(id);
  id.set_attempt(record.started());
  id.set_token(grant.token());
  id.set_parts(static_cast<std::uint32_t>(node_names(allocations).size()));
  launch(id, record, allocations);
  if (record.context().has_checkpoint()) {
    restored_[record.index()] = save_name(record.context().checkpoint());
  }
  follow(run_.attempts().at(grant.token()));
  set_status(record, pb::Run::RUNNING);
  return true;
}

void BatchPolicy::launch(const pb::AssignmentId& id, const pb::TrialRecord& record,
                         const Allocations& allocations) {
  launch_world(id, record, allocations);
}

Attempt::Nodes BatchPolicy::launch_world(const pb::AssignmentId& id, const pb::TrialRecord& record,
                                         const Allocations& world) {
  Attempt::Nodes nodes;
  for (pb::StartAssignment& assignment :
       plan_assignments(run_.record(), spec_, id, record, world)) {
    *assignment.mutable_absent() = conditional_names(run_.record().spec().experiment().tune());
    nodes.push_back(run_.assign(std::move(assignment)));
  }
  return nodes;
}

bool BatchPolicy::adopt(const pb::AssignmentId& id) {
  if (id.best() != best_ || id.trial() >= statuses_.size() ||
      statuses_[id.trial()] != pb::Run::QUEUED) {
    return false;
  }
  pb::TrialRecord& record = record_of(id.trial());
  if (id.attempt() <= record.closed() || id.attempt() < record.started()) {
    return false;
  }
  record.set_started(id.attempt());
  set_status(record, pb::Run::RUNNING);
  return true;
}

// ---- While they run

bool BatchPolicy::is_audible(const Attempt& attempt) const {
  return attempt.whole() && std::ranges::all_of(attempt.assignments(), [this](const auto& entry) {
           return table_.is_linked(entry.first);
         });
}

void BatchPolicy::tick() {
  while (queue_ && !delayed_.empty() && delayed_.begin()->first <= table_.now) {
    queue_->push_front(delayed_.extract(delayed_.begin()).mapped());
    run_.advance();
  }
  if (run_.waits_for_room() && run_.attempts().empty() && job().has_join_timeout() &&
      table_.now - waiting_since_ > from_seconds(job().join_timeout())) {
    give_up(fmt::format("it did not get its nodes within {}: {}",
                        format_seconds(job().join_timeout()), run_.pending_reason()));
  }
  for (auto& [token, attempt] : run_.attempts()) {
    // An earlier coordinator may have stored the wish, and died before it had given the order.
    if (record_of(attempt.id().trial()).cancelled() && !attempt.decided()) {
      attempt.cut_short(Record::STOPPED, "it was cancelled");
      attempt.give_orders(table_.outbox.orders, false);
    }
  }
  if (run_.stopping() || !job().has_hang_timeout()) {
    return;
  }
  for (auto& [token, attempt] : run_.attempts()) {
    if (is_audible(attempt)) {
      attempt.watch_for_hang(job(), record_of(attempt.id().trial()).context().has_step(),
                             table_.now);
      attempt.give_orders(table_.outbox.orders, false);
    } else {
      attempt.excuse_silence(table_.now);
    }
  }
}

/// Only preemption stops a job. It outlasts its node's link, and finishes on a drained node.
void BatchPolicy::revoke(const pb::AllocationRevoked& revoked, Attempt* attempt) {
  if (attempt != nullptr && revoked.preempted()) {
    attempt->cut_short(Record::PREEMPTED, "it was preempted, as " + revoked.reason());
  }
}

/// The next tick stops its attempt, if it has one.
Result<> BatchPolicy::cancel_trial(std::uint64_t trial) {
  if (!spec_.experiment().has_tune()) {
    return Policy::cancel_trial(trial);
  }
  if (trial >= statuses_.size()) {
    return bad_input("it has {} so far, counted from 0", count_of(statuses_.size(), "trial"));
  }
  const auto status = static_cast<pb::Run::Status>(statuses_[trial]);
  if (status != pb::Run::QUEUED && status != pb::Run::RUNNING) {
    return bad_input("trial {} is not going on; its status is {}", trial,
                     lower_case(pb::Run::Status_Name(status)));
  }
  pb::TrialRecord& record = record_of(trial);
  record.set_cancelled(true);
  if (queue_ && std::erase(*queue_, trial) > 0) {
    set_status(record, pb::Run::CANCELLED);
    run_.withdraw_requests();
  } else {
    *run_.changes().add_records() = record;
  }
  return {};
}

void BatchPolicy::follow(const Attempt& attempt) {
  pb::TrialRecord& record = record_of(attempt.id().trial());
  note_progress(record, attempt);
  if (!attempt.id().check()) {
    take_readings(spec_.experiment().metrics(), spec_.experiment().tune().metric_size(), attempt,
                  *record.mutable_readings(), keeper_of(record.index()));
  }
  // Most trials of a sweep report nothing, and so need no context.
  if ((record.has_context() || attempt.leader() != nullptr || attempt.checkpoint()) &&
      follow_attempt(*record.mutable_context(), attempt)) {
    set_status(record, pb::Run::RUNNING);
    prune(record, restored_[record.index()]);
  }
}

void BatchPolicy::note_progress(pb::TrialRecord& record, const Attempt& attempt) {
  const std::optional<double> step = attempt.furthest_step();
  const bool further = step && (!record.has_furthest_step() || *step > record.furthest_step());
  if (further) {
    record.set_furthest_step(*step);
  }
  if ((further || attempt.has_saved()) && !attempt.id().check()) {
    record.set_progressed(attempt.id().attempt());
    if (!record.losses().empty()) {
      record.clear_losses();
      set_status(record, pb::Run::RUNNING);
    }
  }
}

void BatchPolicy::prune(const pb::TrialRecord& record, const std::string& spare) {
  pb::WriteFiles request;
  request.set_run(run_.record().id());
  request.mutable_prune()->set_folder(saves_path(job_id(record.index())));
  request.mutable_prune()->set_before(save_name(record.context().checkpoint()));
  request.mutable_prune()->set_spare(spare);
  run_.once_saved(false, [this, request] { table_.outbox.to_artifacts.push_back(request); });
}

// ---- When they are over

void BatchPolicy::close(const Attempt& attempt) {
  const std::uint64_t trial = attempt.id().trial();
  pb::TrialRecord& record = record_of(trial);
  record.set_closed(attempt.id().attempt());
  const Record outcome = judge(record, attempt);
  const bool ran_its_course =
      outcome.reason() == Record::SUCCEEDED ||
      (outcome.reason() == Record::STOPPED && outcome.action() == Record::NONE);
  if (ran_its_course) {
    record_results(record, attempt, !attempt.cut());
  }
  if (record.cancelled() && !ran_its_course) {
    record.clear_error();
    set_status(record, pb::Run::CANCELLED);
  } else {
    record.clear_cancelled();
    settle(record, outcome);
  }
  waiting_since_ = table_.now;
  const bool again = record.status() == pb::Run::QUEUED;
  release(attempt.id().token(), again && !run_.stopping() && outcome.reason() != Record::PREEMPTED);
  if (attempt.id().parts() > 1 && outcome.reason() != Record::SUCCEEDED &&
      (!again || run_.stopping())) {
    // No next attempt will come to settle the output that waits for a lost node's part.
    pb::WriteFiles& request = table_.outbox.to_artifacts.emplace_back();
    request.set_run(run_.record().id());
    job_id(trial).write_to(*request.mutable_begin());
    request.mutable_begin()->set_attempt(attempt.id().attempt() + 1);
  }
  if (restored_.erase(trial) > 0 && record.context().has_checkpoint()) {
    prune(record, "");
  }
  if (records_.size() > max_records_with_detail) {
    record.set_error(record.error().substr(0, record.error().find('\n')));
  }
  if (again) {
    // Until its outcome is stored, a restarted coordinator could take a new attempt for a twin.
    statuses_[trial] = pb::Run::RUNNING;
    run_.once_saved(true, [this, trial] {
      statuses_[trial] = pb::Run::QUEUED;
      requeue(trial);
    });
  }
  // The run's end waits for this outcome.
  table_.save_is_urgent |= finished();
}

void BatchPolicy::record_results(pb::TrialRecord& record, const Attempt& attempt, bool complete) {
  const pb::Experiment& experiment = spec_.experiment();
  if (const std::string trouble = record_figures(record, experiment, attempt);
      !trouble.empty() && complete && !std::exchange(told_of_unrecorded_, true)) {
    notify(record.index(), trouble);
  }
  const KeepValue keep = keeper_of(record.index());
  keep_ends(experiment.metrics(), record.readings(), keep);
  for (const pb::Metric& metric : experiment.metrics()) {
    if (experiment.has_tune() && record.recorded().contains(metric.name())) {
      keep(metric.name(), std::nullopt, record.recorded().at(metric.name()));
    }
  }
  record.clear_readings();
  if (record.has_trial() && !best_) {
    record.mutable_trial()->mutable_recorded()->swap(*record.mutable_recorded());
    record.clear_recorded();
  }
}

void BatchPolicy::requeue(std::uint64_t trial) {
  // One loss is most likely chance, and should cost no time.
  if (const auto losses = static_cast<unsigned>(record_of(trial).losses_size());
      queue_ && losses > 1) {
    delayed_.emplace(table_.now + back_off(500ms, losses - 1), trial);
  } else if (queue_) {
    queue_->push_front(trial);
  }
}

std::string BatchPolicy::note_loss(pb::TrialRecord& record, std::uint32_t attempt,
                                   const std::string& how) const {
  if (record.progressed() != attempt) {
    record.add_losses(fmt::format("attempt {}: {}", attempt, how));
  }
  if (std::cmp_less(record.losses_size(), job().max_lost_attempts())) {
    return "";
  }
  return fmt::format(
      "it was lost {} times in a row, with no new step or checkpoint (job.max_lost_attempts)\n  {}",
      record.losses_size(), fmt::join(record.losses(), "\n  "));
}

void BatchPolicy::release(std::uint64_t token, bool /*again*/) { table_.release(token); }

Record BatchPolicy::judge(pb::TrialRecord& record, const Attempt& attempt) {
  Record outcome = diagnose(attempt, job());
  choose_next(record, attempt, outcome);
  return outcome;
}

void BatchPolicy::choose_next(pb::TrialRecord& record, const Attempt& attempt,
                              Record& outcome) const {
  if (outcome.reason() != Record::SUCCEEDED) {
    outcome.set_action(choose_action(outcome, attempt, job(),
                                     run_.stopping() ? job().max_restarts() : record.restarts()));
  }
  const auto& cut = attempt.cut();
  if (outcome.reason() != Record::NODE_LOST || !cut || !cut->suspicious || run_.stopping() ||
      attempt.id().check()) {
    return;
  }
  if (const std::string verdict = note_loss(record, attempt.id().attempt(), cut->text);
      !verdict.empty()) {
    outcome.set_action(Record::ABORT);
    outcome.set_exit_code(1);
    outcome.set_text(verdict);
  }
}

void BatchPolicy::settle(pb::TrialRecord& record, const Record& outcome) {
  const std::string& text = outcome.text();
  const bool aborted = outcome.action() == Record::ABORT;
  if (outcome.reason() == Record::SUCCEEDED || is_failure(outcome.reason()) || aborted) {
    record.set_exit_code(outcome.exit_code());
  }
  record.set_error(text);
  if (outcome.action() == Record::NONE || aborted) {
    const bool cut_short = outcome.reason() == Record::STOPPED;
    set_status(record, aborted     ? pb::Run::FAILED
                       : cut_short ? pb::Run::STOPPED
                                   : pb::Run::SUCCEEDED);
    return;
  }
  if (is_failure(outcome.reason())) {
    record.set_restarts(record.restarts() + 1);
    ++restarts_;
    notify(record.index(),
           fmt::format("restart {} of {}, as {}", record.restarts(), job().max_restarts(), text));
    if (const auto& barred = record.context().quarantined(); barred.contains(outcome.node())) {
      notify(record.index(), fmt::format("node {} is quarantined, as {}", outcome.node(),
                                         barred.at(outcome.node())));
    }
  } else if (!run_.stopping() && outcome.reason() == Record::NODE_CHECK) {
    notify(record.index(), text);
  } else if (!run_.stopping()) {
    const bool regroups =
        !spec_.experiment().has_tune() && elastic() && outcome.reason() != Record::PREEMPTED;
    notify(record.index(), text + (regroups ? "; it regroups" : "; it goes back into the queue"));
  }
  set_status(record, pb::Run::QUEUED);
}

// ---- Storing and telling

pb::TrialRecord& BatchPolicy::record_of(std::uint64_t trial) {
  pb::TrialRecord& record = records_[trial];
  record.set_index(trial);
  return record;
}

KeepValue BatchPolicy::keeper_of(std::uint64_t trial) {
  return [this, trial](const std::string& name, std::optional<double> step, double value) {
    pb::Scalar& scalar = *run_.changes().add_scalars();
    if (best_ || spec_.experiment().has_tune()) {
      job_id(trial).write_to(scalar);
    }
    if (step) {
      scalar.set_step(*step);
    }
    scalar.set_time(table_.wall_time);
    scalar.set_name(name);
    scalar.set_value(value);
  };
}

void BatchPolicy::set_status(pb::TrialRecord& record, pb::Run::Status status) {
  record.set_status(status);
  statuses_[record.index()] = static_cast<char>(status);
  *(best_ ? run_.changes().mutable_best() : run_.changes().add_records()) = record;
}

void BatchPolicy::notify(std::uint64_t trial, const std::string& text) {
  if (++notices_ <= max_notices_of_trials) {
    run_.notify(fmt::format("trial {}: {}", trial, text));
  } else if (notices_ == max_notices_of_trials + 1) {
    run_.notify("more trials have had trouble; `troupe status` has the rest");
  }
}

void BatchPolicy::describe(pb::Progress& progress) {
  pb::JobResult& result = *progress.mutable_job();
  result.set_restarts(result.restarts() + restarts_);
  if (!delayed_.empty() && progress.waiting().empty()) {
    const pb::TrialRecord& record = record_of(delayed_.begin()->second);
    progress.set_waiting(fmt::format("it pauses, as {} in a row were lost",
                                     count_of(record.losses_size(), "attempt")));
  }
  if (!best_) {
    count_statuses(statuses_, result);
    progress.set_queued(statuses_.find_first_not_of(static_cast<char>(pb::Run::QUEUED)) ==
                        std::string::npos);
  }
}

void BatchPolicy::count_unfinished_as(pb::Run::Status status, pb::JobResult& result) {
  auto& counts = *result.mutable_counts();
  counts[status] +=
      std::exchange(counts[pb::Run::QUEUED], 0) + std::exchange(counts[pb::Run::RUNNING], 0);
}

void BatchPolicy::conclude(pb::Run& run) const {
  pb::JobResult& result = *run.mutable_job();
  result.set_restarts(result.restarts() + restarts_);
  if (!best_) {
    count_statuses(statuses_, result);
  }
}

}  // namespace troupe
