#include "actors/store/job_resumption.hpp"

#include <algorithm>

#include "actors/experiment/sweep.hpp"

namespace troupe {
namespace {

/// A new submission has its own goodput, and gives every node another chance.
pb::JobContext lasting_part(const pb::JobContext& context) {
  pb::JobContext kept;
  *kept.mutable_history() = context.history();
  kept.set_mirrored(context.mirrored());
  if (context.has_checkpoint()) {
    *kept.mutable_checkpoint() = context.checkpoint();
  }
  return kept;
}

void requeue(pb::TrialRecord& record) {
  record.set_status(pb::Run::QUEUED);
  record.set_restarts(0);
  record.clear_losses();
  record.clear_furthest_step();
  if (record.has_context()) {
    *record.mutable_context() = lasting_part(record.context());
  }
}

}  // namespace

bool is_done(const pb::TrialRecord& record) {
  return record.status() == pb::Run::SUCCEEDED || record.status() == pb::Run::STOPPED;
}

bool has_results(const pb::TrialRecord& record) {
  return is_done(record) || record.context().has_checkpoint() || record.context().mirrored();
}

void renew_trial(pb::TrialRecord& record, const pb::RunSpec& spec, bool any_done,
                 bool forget_trial) {
  const pb::Tune& tune = spec.experiment().tune();
  const bool failure_counts = any_done && !tune.metric().empty();
  if (is_done(record) || (failure_counts && record.status() == pb::Run::FAILED)) {
    return;
  }
  requeue(record);
  if (forget_trial) {
    record.clear_trial();
  } else if (record.has_trial() && (record.index() > 0 || !traits_of(spec).tunes_layouts())) {
    tune.has_trial_time() ? record.mutable_trial()->set_time_limit(tune.trial_time())
                          : record.mutable_trial()->clear_time_limit();
  }
}

Result<> renew_best(pb::TrialRecord& best, const Path& run_folder, bool winner_stands) {
  if (winner_stands || !best.has_trial()) {
    is_done(best) ? void() : requeue(best);
    return {};
  }
  for (const char* kind : {"output", "checkpoints"}) {
    if (const Path folder = run_folder / kind / best_job.name(); path_exists(folder)) {
      TRY(rename_file(folder, fmt::format("{}.attempt-{}", folder.string(), best.started())));
    }
  }
  requeue(best);
  best.clear_trial();
  best.clear_context();
  return {};
}

void take_up_trial(pb::TrialRecord record, const pb::RunSpec& spec, pb::OpenedRun& opened) {
  // It counts as running again once its node has reported it.
  if (record.status() == pb::Run::RUNNING) {
    record.set_status(pb::Run::QUEUED);
  }
  const bool search = is_search(spec);
  const bool counted = search ? record.has_trial() : record.index() < spec.trial_count();
  if (counted) {
    std::string& statuses = *opened.mutable_statuses();
    statuses.resize(std::max<std::size_t>(statuses.size(), record.index() + 1), pb::Run::QUEUED);
    statuses[record.index()] = static_cast<char>(record.status());
    opened.set_search_seconds(std::max(opened.search_seconds(), record.trial().ended_after()));
  }
  const bool over = search ? record.status() != pb::Run::QUEUED : is_done(record);
  if (counted && over && spec.experiment().has_tune()) {
    opened.set_other_restarts(opened.other_restarts() + record.restarts());
  } else {
    *opened.add_records() = std::move(record);
  }
}

}  // namespace troupe
