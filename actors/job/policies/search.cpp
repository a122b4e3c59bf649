#include "actors/job/policies/search.hpp"

#include <algorithm>

#include "actors/base/text.hpp"
#include "actors/job/diagnosis.hpp"
#include "actors/job/policies/gang.hpp"
#include "actors/job/scoring.hpp"
#include "actors/store/files/folder.hpp"

namespace troupe {
namespace {

bool is_refused(const pb::Reading& reading) { return !reading.refusal().empty(); }

/// Clears what does not carry over into a further attempt.
void begin_trial(const pb::Tune& tune, pb::TrialRecord& record) {
  pb::Trial& trial = *record.mutable_trial();
  trial.clear_values();
  trial.clear_out_of_memory();
  trial.clear_shared_model();
  renew_readings(tune.metric(), *trial.mutable_readings());
  // Every attempt at a stage starts from the same files, and from nothing else.
  if (tune.has_budget()) {
    trial.clear_readings();
    record.clear_readings();
    record.clear_context();
  }
}

double seconds_of(const Attempt& attempt) {
  double seconds = 0;
  for (const auto& [node, assignment] : attempt.assignments()) {
    for (const pb::Exit& exit : assignment.exits()) {
      seconds = std::max(seconds, exit.seconds());
    }
  }
  return seconds;
}

}  // namespace

SearchPolicy::SearchPolicy(JobRun& run, pb::OpenedRun& opened)
    : BatchPolicy(run, run.record().spec(), opened.statuses().size()),
      concluded_(opened.best().has_trial()),
      best_record_(opened.best()),
      earlier_seconds_(opened.search_seconds()) {
  restore_all(opened);
  for (auto& [index, record] : records_) {
    if (record.has_trial()) {
      record.mutable_trial()->set_status(pb::Run::QUEUED);
      untold_.insert(index);
      unfinished_.insert(index);
    }
  }
}

// ---- The tuner

void SearchPolicy::advance() {
  BatchPolicy::advance();
  if (!queue_ || asking_ || concluded_) {
    return;
  }
  // Only one trial waits for an allocation, so that each is chosen with the latest results.
  const bool wants_trial = unfinished_.size() == run_.attempts().size() && !exhausted_ &&
                           (!tune().has_parallel() || unfinished_.size() < tune().parallel());
  if (!wants_trial && untold_.empty()) {
    return;
  }
  pb::TunerQuestion question;
  question.set_wants_trial(wants_trial);
  question.set_seconds(seconds());
  for (const std::uint64_t index : std::exchange(untold_, {})) {
    asked_about_[index] = records_.at(index).started();
    *question.add_trials() = records_.at(index).trial();
    if (!unfinished_.contains(index)) {
      records_.erase(index);
      asked_about_.erase(index);
    }
  }
  asking_ = true;
  table_.outbox.to_tuners.emplace_back(run_.record().id(), std::move(question));
}

void SearchPolicy::take_advice(const Result<pb::TunerAdvice>& advice) {
  asking_ = false;
  if (run_.ending()) {
    return;
  }
  if (!advice) {
    run_.stop(pb::Run::FAILED, "the tuner failed: " + advice.error().message);
    return;
  }
  exhausted_ = advice->exhausted();
  for (const pb::Trial& trial : advice->trials()) {
    add_trial(trial);
  }
  free_spent(*advice);
  for (auto& [token, attempt] : run_.attempts()) {
    const pb::AssignmentId& id = attempt.id();
    if (std::ranges::count(advice->stop(), id.trial()) > 0 &&
        asked_about_[id.trial()] == id.attempt() && !attempt.decided()) {
      stopped_early_.insert(token);
      attempt.cut_short(pb::AttemptRecord::STOPPED, "it was stopped early");
    }
  }
  for (const std::string& note : advice->notes()) {
    run_.notify(notes_.emplace_back(note));
  }
  concluded_ = advice->concluded();
  error_ = advice->error();
  if (advice->has_winner()) {
    *best_record_.mutable_trial() = advice->winner();
    best_record_.set_status(pb::Run::QUEUED);
    best_record_.clear_error();
    *run_.changes().mutable_best() = best_record_;
    run_.once_saved(true, [this] { run_.hand_over(GangPolicy::for_winner(run_, best_record_)); });
  }
  run_.review_all();
  run_.advance();
}

/// A trial is stored before it starts, so that a restarted coordinator knows what its nodes run.
void SearchPolicy::add_trial(const pb::Trial& trial) {
  const std::uint64_t index = trial.id();
  statuses_.resize(std::max<std::size_t>(statuses_.size(), index + 1), pb::Run::QUEUED);
  pb::TrialRecord& record = record_of(index);
  *record.mutable_trial() = trial;
  // A trial that trains further goes on counting its attempts.
  record.set_started(std::max(record.started(), trial.attempt()));
  record.set_closed(std::max(record.closed(), trial.attempt()));
  const bool known = is_finished(trial);
  record.set_error(known ? trial.error() : "");
  set_status(record, known ? static_cast<pb::Run::Status>(trial.status()) : pb::Run::QUEUED);
  untold_.erase(index);
  if (known) {
    records_.erase(index);
  }
  run_.once_saved(true, [this, index, known] {
    if (queue_ && !known) {
      queue_->push_back(index);
    }
  });
}

void SearchPolicy::free_spent(const pb::TunerAdvice& advice) {
  if (advice.spent().empty()) {
    return;
  }
  pb::WriteFiles request;
  request.set_run(run_.record().id());
  for (const pb::Origin& origin : advice.spent()) {
    request.add_remove(origin_path(origin));
  }
  run_.once_saved(false, [this, request] { table_.outbox.to_artifacts.push_back(request); });
}

// ---- Trials

/// A point needs all of its repeats, so the others go with it.
Result<> SearchPolicy::cancel_trial(std::uint64_t trial) {
  std::vector<std::uint64_t> repeats;
  for (const std::uint64_t index : unfinished_) {
    const std::uint64_t first = index - records_.at(index).trial().repeat();
    if (first <= trial && trial < first + tune().repeats()) {
      repeats.push_back(index);
    }
  }
  for (const std::uint64_t index : repeats.empty() ? std::vector{trial} : repeats) {
    TRY(BatchPolicy::cancel_trial(index));
  }
  return {};
}

bool SearchPolicy::start(const pb::AllocationGranted& grant) {
  if (!queue_ || queue_->empty()) {
    return false;
  }
  pb::TrialRecord& record = record_of(queue_->front());
  // The rest of a point's repeats, or of a round, is what gives worth to the work already done.
  if (record.started() == 0 && tune().has_time() && seconds() >= tune().time() &&
      tune().repeats() == 1 && !record.trial().has_parent()) {
    queue_->pop_front();
    set_status(record, pb::Run::CANCELLED);
    return false;
  }
  begin_trial(tune(), record);
  return BatchPolicy::start(grant);
}

void SearchPolicy::follow(const Attempt& attempt) {
  pb::Trial& trial = *record_of(attempt.id().trial()).mutable_trial();
  for (const auto& [node, assignment] : attempt.assignments()) {
    trial.set_out_of_memory(trial.out_of_memory() ||
                            std::ranges::any_of(assignment.ranks(), &pb::RankState::out_of_memory));
  }
  const KeepValue keep = keeper_of(trial.id());
  if (take_readings(tune().metric(), 0, attempt, *trial.mutable_readings(),
                    tune().has_budget() ? [](auto&&...) {} : keep) &&
      (tune().has_early_stop() || std::ranges::any_of(trial.readings(), is_refused))) {
    untold_.insert(trial.id());
  }
  BatchPolicy::follow(attempt);
}

/// Scores a trial that has run its course, or that was stopped early or at its `trial_time`.
pb::AttemptRecord SearchPolicy::judge(pb::TrialRecord& record, const Attempt& attempt) {
  using Outcome = pb::AttemptRecord;
  pb::Trial& trial = *record.mutable_trial();
  Outcome outcome = diagnose(attempt, job());
  double seconds = seconds_of(attempt);
  for (const pb::Stage& stage : trial.stages()) {
    seconds += stage.seconds();
  }
  trial.set_seconds(std::max(trial.seconds(), seconds));
  const bool stopped =
      stopped_early_.erase(attempt.id().token()) > 0 && outcome.reason() != Outcome::SUCCEEDED;
  const bool timed = outcome.reason() == Outcome::TIME_LIMIT && trial.has_time_limit() &&
                     (!job().has_time_limit() || trial.time_limit() <= job().time_limit());
  trial.set_out_of_memory(trial.out_of_memory() || outcome.reason() == Outcome::MEMORY);
  if (!stopped && !timed && outcome.reason() != Outcome::SUCCEEDED) {
    // It has ended for another reason, which is the one to tell.
    if (std::ranges::any_of(trial.readings(), is_refused)) {
      trial.clear_readings();
    }
    // The same point would run out of memory again.
    if (is_failure(outcome.reason()) && trial.out_of_memory()) {
      outcome.set_action(Outcome::ABORT);
    }
    choose_next(record, attempt, outcome);
    return outcome;
  }
  outcome.Clear();
  const bool doomed = trial.out_of_memory() && traits_of(spec_).tunes_layouts();
  std::string trouble = doomed ? "a rank ran out of memory" : score(trial, tune(), stopped);
  if (trouble.empty() && tune().has_budget()) {
    trouble = finish_stage(trial, tune(), attempt.id().attempt(), seconds_of(attempt));
  }
  trial.set_out_of_memory(trial.out_of_memory() && !trouble.empty());
  if (!trouble.empty()) {
    outcome.set_reason(Outcome::OTHER);
    outcome.set_action(Outcome::ABORT);
    outcome.set_exit_code(1);
    outcome.set_text(trouble);
  } else if (stopped || trial.budget() < tune().budget().max()) {
    outcome.set_reason(Outcome::STOPPED);
  }
  return outcome;
}

void SearchPolicy::set_status(pb::TrialRecord& record, pb::Run::Status status) {
  pb::Trial& trial = *record.mutable_trial();
  if (status == pb::Run::RUNNING) {
    first_start_ = first_start_.value_or(table_.now);
  } else if (trial.status() != status) {
    untold_.insert(record.index());
  }
  trial.set_status(status);
  if (is_finished(trial)) {
    trial.set_error(status == pb::Run::FAILED ? record.error() : "");
    trial.set_ended_after(seconds());
    unfinished_.erase(record.index());
    keep_results(trial);
    exhausted_ = false;
  } else {
    unfinished_.insert(record.index());
  }
  BatchPolicy::set_status(record, status);
}

// ---- Results

void SearchPolicy::keep_results(const pb::Trial& trial) {
  const auto& metrics = tune().metric();
  const KeepValue keep = keeper_of(trial.id());
  tune().has_budget() ? void() : keep_ends(metrics, trial.readings(), keep);
  for (int i = 0; i < std::min(metrics.size(), trial.values_size()); ++i) {
    // With a budget, a curve has a point for each stage, unless the trial has reported its own.
    if (tune().has_budget() &&
        (!trial.readings(i).reported() || trial.readings(i).axis() == pb::Reading::COUNT)) {
      keep(metrics[i].name(), trial.budget(), trial.values(i));
    }
    keep(metrics[i].name(), std::nullopt, trial.values(i));
  }
}

void SearchPolicy::describe(pb::Progress& progress) {
  BatchPolicy::describe(progress);
  progress.mutable_job()->mutable_early_stop_notes()->Assign(notes_.begin(), notes_.end());
}

void SearchPolicy::conclude(pb::Run& run) const {
  BatchPolicy::conclude(run);
  pb::JobResult& result = *run.mutable_job();
  result.mutable_early_stop_notes()->Assign(notes_.begin(), notes_.end());
  const pb::Run::Status stop = run_.stopping().value_or(pb::Run::INTERRUPTED);
  const pb::Run::Status left_over =
      concluded_ ? pb::Run::CANCELLED : (stop == pb::Run::FAILED ? pb::Run::INTERRUPTED : stop);
  count_unfinished_as(left_over, result);
  if (!error_.empty()) {
    run.set_status(pb::Run::FAILED);
    run.set_error(error_);
    result.set_exit_code(1);
  } else if (concluded_) {
    run.set_status(pb::Run::SUCCEEDED);
    result.set_exit_code(0);
  } else {
    run.set_status(stop);
  }
}

}  // namespace troupe
