#include "apps/reports/trials.hpp"

#include <algorithm>

#include "actors/experiment/run_record.hpp"
#include "actors/experiment/sweep.hpp"

namespace troupe {
namespace {

constexpr std::size_t max_failures_listed = 100;

/// A trial that is part of the way through a stage stands where its last stage ended.
void show_finished_stage(pb::Trial& trial, const pb::Run& run) {
  const bool went_with_run =
      trial.status() == pb::Run::CANCELLED && run.status() == pb::Run::CANCELLED;
  if ((!is_finished(trial) || went_with_run) && !trial.stages().empty()) {
    const pb::Stage& last = *trial.stages().rbegin();
    *trial.mutable_values() = last.values();
    trial.set_budget(last.budget());
  }
}

}  // namespace

Result<bool> Trials::update(const pb::Run& run, const TrialPages& pages,
                            const std::function<void(const pb::Trial&)>& on_end) {
  if (!run.spec().experiment().has_tune()) {
    return false;
  }
  const bool search = is_search(run.spec());
  // A sweep's trial has no row until it starts.
  statuses_.resize(search ? 0 : run.spec().trial_count(), pb::Run::QUEUED);
  request_.set_run(run.id());
  bool changed = false;
  TRY(for_each_trial(pages, request_, [&](pb::TrialRecord& row) {
    changed = true;
    if (row.index() < statuses_.size()) {
      take_swept(row);
    } else if (search && row.has_trial()) {
      // Rows come in the order in which they last changed, so earlier ids may still be missing.
      for (std::size_t id = searched_.size(); id <= row.index(); ++id) {
        searched_.emplace_back().set_id(id);
      }
      pb::Trial& trial = searched_[row.index()];
      // A whole stage may have passed between two readings.
      const bool was_finished = is_finished(trial) && trial.budget() == row.trial().budget();
      trial = std::move(*row.mutable_trial());
      trial.set_status(row.status());
      if (on_end && !was_finished && is_finished(trial) && trial.source().empty()) {
        on_end(trial);
      }
    }
  }));
  mark_unfinished(run);
  if (const pb::Tune& tune = run.spec().experiment().tune();
      tune.repeats() > 1 || tune.has_budget()) {
    merged_ = merge_repeats(searched_);
  }
  for (pb::Trial& trial : merged_) {
    show_finished_stage(trial, run);
  }
  return changed;
}

void Trials::take_swept(pb::TrialRecord& row) {
  statuses_[row.index()] = static_cast<char>(row.status());
  failures_.erase(row.index());
  if (!row.recorded().empty()) {
    recorded_[row.index()] = row.recorded();
  }
  if (row.status() == pb::Run::FAILED) {
    failures_[row.index()].Swap(&row);
  }
  if (failures_.size() > max_failures_listed) {
    failures_.erase(std::prev(failures_.end()));
  }
}

/// Stopping a run does not rewrite the rows of its unfinished trials, which may be a million. They
/// take their status from the run, unless it ended before it began and so still counts them as
/// queued.
void Trials::mark_unfinished(const pb::Run& run) {
  if (is_active(run) ||
      (run.status() != pb::Run::INTERRUPTED && trials_with(run.job(), pb::Run::QUEUED) > 0)) {
    return;
  }
  std::ranges::replace_if(
      statuses_,
      [](char status) { return status == pb::Run::QUEUED || status == pb::Run::RUNNING; },
      static_cast<char>(run.status()));
  const bool resumable = !run.job().has_best() &&
                         (run.status() == pb::Run::INTERRUPTED || run.status() == pb::Run::FAILED);
  for (pb::Trial& trial : searched_) {
    if (!is_finished(trial)) {
      trial.set_status(resumable ? pb::Run::INTERRUPTED : pb::Run::CANCELLED);
    }
  }
}

}  // namespace troupe
