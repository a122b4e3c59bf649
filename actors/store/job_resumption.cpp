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

bool is_done(const pb::TrialRecord& record) {
  return record.status() == pb::Run::SUCCEEDED || record.status() == pb::Run::STOPPED;
}

void requeue(pb::TrialRecord& record) {
  record.set_status(pb::Run::QUEUED);
  record.set_restarts(0);
  if (record.has_context()) {
    *record.mutable_context() = lasting_part(record.context());
  }
}

}  // namespace

bool have_results(const TrialRecords& records) {
  return std::ranges::any_of(records, [](const pb::TrialRecord& record) {
    return is_done(record) || record.context().has_checkpoint() || record.context().mirrored();
  });
}

void renew_trials(TrialRecords& records, const pb::RunSpec& spec, bool forget_trials) {
  const bool failures_count =
      !spec.experiment().tune().metric().empty() && std::ranges::any_of(records, is_done);
  for (pb::TrialRecord& record : records) {
    if (is_done(record) || (failures_count && record.status() == pb::Run::FAILED)) {
      continue;
    }
    requeue(record);
    if (forget_trials) {
      record.clear_trial();
    } else if (const pb::Tune& tune = spec.experiment().tune();
               record.has_trial() && (record.index() > 0 || !is_hybrid(tune))) {
      tune.has_trial_time() ? record.mutable_trial()->set_time_limit(tune.trial_time())
                            : record.mutable_trial()->clear_time_limit();
    }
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

pb::JobResult summary_of(const TrialRecords& records, const pb::RunSpec& spec) {
  pb::JobResult summary;
  const bool search = is_search(spec.experiment());
  std::string& statuses = *summary.mutable_statuses();
  statuses.assign(search ? 0 : spec.trial_count(), pb::Run::QUEUED);
  for (const pb::TrialRecord& record : records) {
    if (search && record.has_trial()) {
      statuses.resize(std::max<std::size_t>(statuses.size(), record.index() + 1), pb::Run::QUEUED);
    }
  }
  for (const pb::TrialRecord& record : records) {
    if (record.index() < statuses.size()) {
      statuses[record.index()] = static_cast<char>(record.status());
    }
  }
  return summary;
}

}  // namespace troupe
