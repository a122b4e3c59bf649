#include "actors/store/job_resumption.hpp"

#include <algorithm>

#include <set>
#include "actors/base/text.hpp"
#include "actors/experiment/space.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/experiment/trial_rows.hpp"
#include "actors/store/resumption.hpp"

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

bool has_files(const Path& folder) {
  std::error_code error;
  return std::ranges::any_of(std::filesystem::recursive_directory_iterator(folder, error),
                             [](const auto& entry) { return !entry.is_directory(); });
}

bool is_imported(const pb::TrialRecord& record) { return !record.trial().source().empty(); }

bool is_done(const pb::TrialRecord& record) {
  return record.status() == pb::Run::SUCCEEDED || record.status() == pb::Run::STOPPED;
}

/// Whether starting over would throw any of its work away.
bool has_results(const pb::TrialRecord& record) {
  return is_done(record) || !record.trial().stages().empty() || record.context().has_checkpoint() ||
         record.context().mirrored();
}

void set_status(pb::TrialRecord& record, pb::Run::Status status) {
  record.set_status(status);
  record.mutable_trial()->set_status(status);
}

/// Gives a trial that did not succeed another chance. A search keeps its failures, which are
/// answers too, as long as `any_done`.
void renew_trial(pb::TrialRecord& record, const pb::Submit& submit, bool any_done) {
  const pb::Tune& tune = submit.spec().experiment().tune();
  const bool is_answer =
      (any_done && !tune.metric().empty() && record.status() == pb::Run::FAILED) ||
      (record.cancelled() && record.status() == pb::Run::CANCELLED);
  if (is_done(record) || (is_answer && !submit.retry_failed())) {
    return;
  }
  requeue(record);
  record.set_cancelled(record.cancelled() && !submit.retry_failed());
  if (record.has_trial() && (record.index() > 0 || !traits_of(submit.spec()).tunes_layouts())) {
    tune.has_trial_time() ? record.mutable_trial()->set_time_limit(tune.trial_time())
                          : record.mutable_trial()->clear_time_limit();
  }
}

/// Brings a search's trial into line with a space or a budget that may have changed. Returns
/// whether that has changed the trial.
bool refit_trial(pb::TrialRecord& record, const pb::Tune& tune, bool outside) {
  const auto before = std::pair(record.status(), record.trial().outside());
  record.mutable_trial()->set_outside(outside);
  if (outside && record.status() == pb::Run::QUEUED) {
    set_status(record, pb::Run::CANCELLED);
  } else if (is_done(record) && !record.trial().stages().empty()) {
    set_status(record, record.trial().budget() < tune.budget().max() ? pb::Run::STOPPED
                                                                     : pb::Run::SUCCEEDED);
  }
  return before != std::pair(record.status(), outside);
}

/// Gives the job of `run_best` another chance. Unless the winner stands, it sets that job's files
/// aside, and the search chooses a winner again.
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
  best.clear_readings();
  best.clear_recorded();
  return {};
}

/// Counts a row into what the job manager starts from, and keeps the row only if that needs it.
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

/// Adds the trials of `tune.from` at points that the search does not have yet.
void add_imported(const pb::OpenRun& request, const std::set<std::string>& known,
                  pb::OpenedRun& opened, RecoveredJob& job) {
  for (pb::TrialRecord row : request.imported().records()) {
    if (!known.contains(point_key(row.trial().point()))) {
      row.set_index(opened.statuses().size());
      row.mutable_trial()->set_id(row.index());
      opened.mutable_statuses()->push_back(static_cast<char>(row.status()));
      job.rows.push_back(std::move(row));
      ++job.extra_trials;
    }
  }
  // One may have taken the place of a trial that was forgotten.
  auto& records = *opened.mutable_records();
  records.erase(std::remove_if(records.begin(), records.end(),
                               [&](const pb::TrialRecord& record) {
                                 return !record.has_trial() && is_search(request.submit().spec()) &&
                                        record.index() < opened.statuses().size();
                               }),
                records.end());
}

class Recovery {
public:
  Recovery(Catalog& catalog, const pb::OpenRun& request, const Registry& registry,
           pb::OpenedRun& opened)
      : catalog_(catalog),
        request_(request),
        submit_(request.submit()),
        spec_(submit_.spec()),
        registry_(registry),
        opened_(opened),
        run_(opened.admission().run()) {}

  Result<RecoveredJob> recover(const Path& folder) {
    TRY(catalog_.read_job(run_.id(), opened_));
    TRY(survey());
    const bool may_be_running = !run_.spec().local() && !opened_.assigned_nodes().nodes().empty();
    const bool progress = any_results_ || may_be_running || has_files(folder / "output");
    if (any_results_) {
      TRY(check_comparable(run_, spec_));
    }
    if (progress) {
      TRY(check_resumable(run_, submit_, registry_));
    }
    // A hybrid search comes to the same points again, and builds their commands anew.
    TRY(take_up(!progress ||
                (traits_of(spec_).tunes_layouts() && !any_results_ && !may_be_running)));
    if (is_resubmitted() && opened_.has_best()) {
      TRY(renew_best(*opened_.mutable_best(), folder,
                     spec_.has_best() && !has_news_ &&
                         !changes_search(run_.spec(), spec_, registry_) &&
                         !changes_best(run_.spec(), spec_) && !raises_budget(run_.spec(), spec_)));
    }
    opened_.mutable_admission()->set_earlier_attempts(spec_.has_best() || opened_.records().empty()
                                                          ? opened_.best().started()
                                                          : opened_.records(0).started());
    return std::move(job_);
  }

private:
  [[nodiscard]] bool is_resubmitted() const { return submit_.rejoin() != run_.id(); }

  Result<> for_each_row(const std::function<void(pb::TrialRecord&)>& visit) {
    pb::ListTrials rows;
    rows.set_run(run_.id());
    rows.set_whole(true);
    return for_each_trial([this](const pb::ListTrials& page) { return catalog_.list_trials(page); },
                          rows, visit);
  }

  Result<> survey() {
    return for_each_row([this](const pb::TrialRecord& record) {
      any_done_ |= !is_imported(record) && (is_done(record) || !record.trial().stages().empty());
      any_results_ |= !is_imported(record) && has_results(record);
      opened_.mutable_admission()->set_kind(
          run_.status() == pb::Run::SUCCEEDED ? pb::Admission::EXTENDED : pb::Admission::RESUMED);
    });
  }

  /// With `forget`, a search chooses its trials again.
  Result<> take_up(bool forget) {
    const pb::Tune& tune = spec_.experiment().tune();
    const bool refits =
        is_resubmitted() && can_change_space(spec_) && changes_trials(run_.spec(), spec_);
    const auto is_member = refits ? TRY(membership_of(tune)) : nullptr;
    const bool imports = is_resubmitted() && !tune.from().empty() &&
                         (forget || submit_.on_change() == pb::Submit::ACCEPT);
    std::set<std::string> known;
    bool has_imported = false;
    TRY(for_each_row([&](pb::TrialRecord& record) {
      const pb::Run::Status before = record.status();
      if (is_resubmitted() && forget) {
        requeue(record);
        record.clear_trial();
        record.clear_cancelled();
      } else if (is_resubmitted()) {
        renew_trial(record, submit_, any_done_);
      }
      if (is_resubmitted() && record.has_trial() &&
          refit_trial(record, tune,
                      refits ? !is_member(record.trial().point()) : record.trial().outside())) {
        job_.rows.push_back(record);
      }
      has_news_ |= before == pb::Run::FAILED && record.status() == pb::Run::QUEUED;
      has_imported |= is_imported(record);
      job_.extra_trials +=
          is_imported(record) || (record.trial().outside() && !tune.has_trials()) ? 1 : 0;
      if (imports && record.has_trial()) {
        known.insert(point_key(record.trial().point()));
      }
      take_up_trial(std::move(record), spec_, opened_);
    }));
    if (imports && !submit_.import_error().empty() &&
        !(has_imported &&
          std::ranges::equal(tune.from(), run_.spec().experiment().tune().from()))) {
      return bad_input("{}", submit_.import_error());
    }
    if (const std::size_t rows = job_.rows.size(); imports) {
      add_imported(request_, known, opened_, job_);
      has_news_ |= job_.rows.size() > rows;
    }
    return {};
  }

  Catalog& catalog_;
  const pb::OpenRun& request_;
  const pb::Submit& submit_;
  const pb::RunSpec& spec_;
  const Registry& registry_;
  pb::OpenedRun& opened_;
  const pb::Run& run_;
  RecoveredJob job_;
  /// Of the trials that it has run itself.
  bool any_done_ = false;
  bool any_results_ = false;
  /// A search has trials that its winner has not been compared with.
  bool has_news_ = false;
};

}  // namespace

Result<RecoveredJob> recover_job(Catalog& catalog, const Path& run_folder,
                                 const pb::OpenRun& request, const Registry& registry,
                                 pb::OpenedRun& opened) {
  return Recovery(catalog, request, registry, opened).recover(run_folder);
}

Result<RecoveredJob> begin_job(const pb::OpenRun& request, pb::OpenedRun& opened) {
  if (!request.submit().import_error().empty()) {
    return bad_input("{}", request.submit().import_error());
  }
  RecoveredJob job;
  add_imported(request, {}, opened, job);
  return job;
}

}  // namespace troupe
