// How a JobRun works with its tuner.

#include <algorithm>

#include "actors/experiment/sweep.hpp"
#include "actors/job/diagnosis.hpp"
#include "actors/job/job_plan.hpp"
#include "actors/job/job_run.hpp"
#include "actors/job/scoring.hpp"

namespace troupe {

namespace {

using Record = pb::AttemptRecord;

/// How many points of the curve can no longer change.
int final_points(const pb::Reading& reading) {
  const bool open = reading.provisional() && !reading.steps().empty() &&
                    *reading.steps().rbegin() >= reading.position();
  return reading.steps_size() - (open ? 1 : 0);
}

bool is_refused(const pb::Reading& reading) { return !reading.refusal().empty(); }

}  // namespace

void JobRun::take_up_search() {
  Searching& search = search_.emplace(Searching());
  search.experiment = run_.spec().experiment();
  for (auto& [index, record] : records_) {
    if (!record.has_trial()) {
      continue;
    }
    if (index == best_unit) {
      turn_to_the_best();
      continue;
    }
    pb::Trial& trial = *record.mutable_trial();
    trial.set_status(status_of(index));
    search.untold.insert(index);
    search.unshown.insert(index);
    search.seconds = std::max(search.seconds, trial.ended_after());
    if (!is_finished(trial)) {
      search.unfinished.insert(index);
    }
  }
}

void JobRun::turn_to_the_best() {
  if (search_) {
    search_->concluded = true;
  }
  const pb::Experiment best = run_.spec().best();
  *run_.mutable_spec()->mutable_experiment() = best;
  request_ = request_for_job(run_.spec());
}

void JobRun::consult_tuner(Searching& search) {
  if (search.asking || search.concluded || stopping_) {
    return;
  }
  // One trial waits for a place, so that none is chosen long before its time.
  const pb::Tune& tune = search.experiment.tune();
  const bool wants_trial = search.unfinished.size() == attempts_.size() && !search.exhausted &&
                           (!tune.has_parallel() || search.unfinished.size() < tune.parallel());
  if (!wants_trial && search.untold.empty()) {
    return;
  }
  pb::TunerQuestion question;
  question.set_wants_trial(wants_trial);
  question.set_seconds(search.seconds_at(desk_.now));
  for (const std::uint64_t index : std::exchange(search.untold, {})) {
    search.asked_about[index] = records_.at(index).started();
    *question.add_trials() = records_.at(index).trial();
  }
  search.asking = true;
  desk_.to_tuners.emplace_back(run_.id(), std::move(question));
}

void JobRun::take_advice(const Result<pb::TunerAdvice>& advice) {
  if (!search_ || ending_) {
    return;
  }
  Searching& search = *search_;
  search.asking = false;
  if (!advice) {
    stop(pb::Run::FAILED, "the tuner failed: " + advice.error().message);
    return;
  }
  search.exhausted = advice->exhausted();
  for (const pb::Trial& trial : advice->trials()) {
    add_trial(trial.id(), trial);
    search.untold.erase(trial.id());
  }
  for (auto& [token, attempt] : attempts_) {
    const pb::AssignmentId& id = attempt.id();
    if (std::ranges::count(advice->stop(), id.trial()) > 0 &&
        search.asked_about[id.trial()] == id.attempt() && !attempt.decided()) {
      search.stopped_early.insert(token);
      attempt.cut_short(Record::STOPPED, "it was stopped early");
    }
  }
  for (const std::string& note : advice->notes()) {
    search.notes.push_back(note);
    pb::Notice& notice = desk_.notices.emplace_back();
    notice.set_run(run_.id());
    notice.set_text(note);
  }
  search.concluded = advice->concluded();
  search.error = advice->error();
  if (advice->has_winner()) {
    turn_to_the_best();
    add_trial(best_unit, advice->winner());
  }
  review_all();
  advance();
}

/// It is stored before it starts, so that a restarted coordinator knows what its nodes are running.
void JobRun::add_trial(std::uint64_t index, const pb::Trial& trial) {
  if (index != best_unit) {
    statuses_.resize(std::max<std::size_t>(statuses_.size(), index + 1), pb::Run::QUEUED);
  }
  pb::TrialRecord& record = record_of(index);
  *record.mutable_trial() = trial;
  const bool known = index != best_unit && is_finished(trial);
  record.set_error(known ? trial.error() : "");
  set_status(record, known ? static_cast<pb::Run::Status>(trial.status()) : pb::Run::QUEUED);
  once_saved(true, [this, index, known] {
    if (queue_ && !known) {
      queue_->push_back(index);
    }
  });
}

void JobRun::follow_trial(Searching& search, pb::Trial& trial, const Attempt& attempt) {
  const pb::Tune& tune = search.experiment.tune();
  std::vector<int> known(trial.readings_size());
  std::ranges::transform(trial.readings(), known.begin(), final_points);
  if (!take_readings(trial, attempt)) {
    return;
  }
  if (tune.has_early_stop() || std::ranges::any_of(trial.readings(), is_refused)) {
    search.untold.insert(trial.id());
  }
  known.resize(trial.readings_size());
  for (int i = 0; i < std::min(tune.metric_size(), trial.readings_size()); ++i) {
    const pb::Reading& reading = trial.readings(i);
    // Reports reach the run's files by themselves, and whole.
    const int end = reading.reported() ? 0 : final_points(reading);
    for (int at = known[i] > end ? 0 : known[i]; at < end; ++at) {
      pb::Scalar& scalar = keep_value(tune.metric(i).name(), reading.values(at));
      scalar.set_trial(trial.id());
      scalar.set_step(reading.steps(at));
    }
  }
}

void JobRun::note_trial_status(Searching& search, pb::TrialRecord& record) {
  pb::Trial& trial = *record.mutable_trial();
  const bool changed = trial.status() != record.status();
  trial.set_status(record.status());
  if (is_finished(trial)) {
    trial.set_error(record.status() == pb::Run::FAILED ? record.error() : "");
    trial.set_ended_after(search.seconds_at(desk_.now));
    search.unfinished.erase(record.index());
    const auto& metrics = search.experiment.tune().metric();
    for (int i = 0; i < std::min(metrics.size(), trial.readings_size()); ++i) {
      // A thinned curve still gets its end.
      if (const pb::Reading& read = trial.readings(i);
          !read.reported() && read.count() > 0 &&
          (final_points(read) == 0 || read.last_step() > read.steps(final_points(read) - 1))) {
        pb::Scalar& end = keep_value(metrics[i].name(), *read.recent().rbegin());
        end.set_trial(trial.id());
        end.set_step(read.last_step());
      }
    }
    for (int i = 0; i < std::min(metrics.size(), trial.values_size()); ++i) {
      keep_value(metrics[i].name(), trial.values(i)).set_trial(trial.id());
    }
    search.exhausted = false;
  } else {
    search.unfinished.insert(record.index());
  }
  if (record.status() == pb::Run::RUNNING) {
    search.since = search.since.value_or(desk_.now);
  } else if (changed) {
    search.untold.insert(record.index());
  }
  search.unshown.insert(record.index());
}

void JobRun::begin_trial(const pb::Tune& tune, pb::Trial& trial) {
  trial.clear_values();
  trial.clear_out_of_memory();
  for (int i = 0; i < std::min(tune.metric_size(), trial.readings_size()); ++i) {
    pb::Reading& reading = *trial.mutable_readings(i);
    // The node sees from the first step whether the trial resumes, and joins the curves if it does.
    // Without steps that cannot be told.
    if (is_refused(reading)) {
      reading.Clear();
    } else if (tune.metric(i).attempts() == pb::Metric::LATEST &&
               reading.axis() == pb::Reading::COUNT) {
      reading.clear_count();
      reading.clear_skipped();
    }
    reading.clear_hint();
  }
}

bool JobRun::judge_trial(Searching& search, pb::Trial& trial, const Attempt& attempt,
                         Record& outcome) {
  const pb::Tune& tune = search.experiment.tune();
  for (const auto& [node, assignment] : attempt.assignments()) {
    for (const pb::Exit& exit : assignment.exits()) {
      trial.set_seconds(std::max(trial.seconds(), exit.seconds()));
    }
  }
  const bool stopped =
      search.stopped_early.erase(attempt.id().token()) > 0 && outcome.reason() != Record::SUCCEEDED;
  const bool timed = outcome.reason() == Record::TIME_LIMIT && trial.has_time_limit() &&
                     (!job().has_time_limit() || trial.time_limit() <= job().time_limit());
  trial.set_out_of_memory(trial.out_of_memory() || outcome.reason() == Record::MEMORY);
  if (!stopped && !timed && outcome.reason() != Record::SUCCEEDED) {
    // It has ended for another reason, which is the one to tell.
    if (std::ranges::any_of(trial.readings(), is_refused)) {
      trial.clear_readings();
    }
    // The same point would run out again.
    if (is_failure(outcome.reason()) && trial.out_of_memory()) {
      outcome.set_action(Record::ABORT);
    }
    return false;
  }
  outcome.Clear();
  const bool doomed = trial.out_of_memory() && is_hybrid(tune);
  const std::string trouble = doomed ? "a rank ran out of memory" : score(trial, tune, stopped);
  trial.set_out_of_memory(trial.out_of_memory() && !trouble.empty());
  if (!trouble.empty()) {
    outcome.set_reason(Record::OTHER);
    outcome.set_action(Record::ABORT);
    outcome.set_exit_code(1);
    outcome.set_text(trouble);
  }
  return stopped && trouble.empty();
}

}  // namespace troupe
