#include "actors/store/run_opening.hpp"

#include <algorithm>
#include <optional>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/settings.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/store/checkpoints.hpp"
#include "actors/store/input_changes.hpp"
#include "actors/store/job_resumption.hpp"
#include "actors/store/kept_split.hpp"
#include "actors/store/metric_files.hpp"
#include "actors/store/resumption.hpp"
#include "actors/store/run_folders.hpp"
#include "actors/store/summaries.hpp"

namespace troupe {
namespace {

/// What was measured against another objective or corpus does not compare with what will be.
Result<> forget_scores(pb::Checkpoint& checkpoint, pb::CorpusState corpus, const pb::Train& train) {
  TRY(keep_split_on_resume(corpus, checkpoint.corpus(), train));
  *checkpoint.mutable_corpus() = std::move(corpus);
  checkpoint.clear_best();
  checkpoint.mutable_totals()->clear_best();
  checkpoint.mutable_totals()->clear_gain();
  checkpoint.mutable_totals()->clear_validation();
  return {};
}

/// The files in `RunSpec.files` are left to the objective hash, which knows whether they are the
/// objective's or the schedule's.
bool objective_may_differ(const pb::Run& run, const pb::RunSpec& spec) {
  return run.spec().has_inputs() && spec.has_inputs() &&
         std::ranges::any_of(changed_inputs(run, spec.inputs()), [&](const InputChange& change) {
           return std::ranges::count(spec.files(), change.path, &pb::FileDigest::path) == 0;
         });
}

class RunOpener {
public:
  RunOpener(const Path& store, Catalog& catalog, const Registry& registry, OpenRuns& open_runs)
      : folder_(store), catalog_(catalog), registry_(registry), open_(open_runs) {}

  Result<pb::OpenedRun> open(const pb::OpenRun& request) {
    pb::OpenRun request_for_job;
    *request_for_job.mutable_imported() = request.imported();
    pb::Submit& submit = *request_for_job.mutable_submit() = request.submit();
    const std::string series = series_of(submit.spec());
    std::optional<pb::Run> latest = TRY(catalog_.latest_of(series));
    pb::OpenedRun opened;
    pb::Admission& admission = *opened.mutable_admission();
    pb::Run& run = *admission.mutable_run();
    if (!submit.rejoin().empty()) {
      pb::ListRuns question;
      question.set_run(submit.rejoin());
      const pb::Run watched = TRY(catalog_.list(question)).runs(0);
      if (!latest || watched.id() != latest->id() || watched.cannot_resume() ||
          (!is_active(watched) && watched.status() != pb::Run::INTERRUPTED)) {
        admission.set_kind(pb::Admission::ALREADY_ENDED);
        relocate(run = watched, folder_of(watched.id()));
        return opened;
      }
      TRY(catalog_.read_stop(watched.id(), opened));
    }
    if (latest && latest->cannot_resume()) {
      latest.reset();
    }
    if (latest) {
      relate_inputs(*latest, submit);
    }
    if (latest && is_done_already(*latest, submit, registry_)) {
      admission.set_kind(pb::Admission::ALREADY_ENDED);
      relocate(run = *latest, folder_of(latest->id()));
      return opened;
    }
    RecoveredJob job;
    if (latest && !needs_new_version(*latest, submit, registry_)) {
      run = *latest;
      if (keep_defaults(run.spec(), *submit.mutable_spec())) {
        submit.set_resolved(settings_as_json(list_settings(submit.spec().experiment(), registry_)));
      }
      if (run.spec().experiment().has_job()) {
        job = TRY(recover_job(catalog_, folder_of(run.id()), request_for_job, registry_, opened));
      } else {
        TRY(recover(submit, request.start(), opened));
      }
    } else {
      job = TRY(begin_job(request_for_job, opened));
      TRY(latest ? retire(*latest) : Result<>());
      run.set_version(std::max(TRY(catalog_.last_version_of(series)), submit.versions_taken()) + 1);
      run.set_id(fmt::format("{}@{}", series, run.version()));
    }
    if (latest) {
      mention_changes(*latest, submit, admission);
    }
    if (admission.kind() == pb::Admission::STARTED) {
      *opened.mutable_checkpoint() = request.start();
      TRY(keep_split_of_policy(*opened.mutable_checkpoint(), submit.spec(),
                               folder_of(run.id()).parent_path()));
      TRY(begin_afresh(run));
    }
    renew_record(submit, job.extra_trials, opened);
    TRY(keep_libraries(request, run.id()));
    TRY(store_opening(request, opened, job.rows, submit.resolved()));
    return opened;
  }

private:
  [[nodiscard]] Path folder_of(const std::string& id) const {
    return run_folder(folder_, id).value();
  }

  /// Prepares for telling the files that `latest` wrote from those that the user has changed.
  void relate_inputs(pb::Run& latest, pb::Submit& submit) const {
    if (latest.ended() == 0) {
      latest.set_ended(last_sign_of_life(folder_of(latest.id())));
    }
    pb::RunSpec& spec = *submit.mutable_spec();
    // An embedded run's project may have been moved, or copied along with its runs.
    if (is_embedded(spec) &&
        (latest.folder() != folder_of(latest.id()) || !path_exists(latest.spec().folder()))) {
      latest.mutable_spec()->set_folder(spec.folder());
    }
    if (submit.rejoin() == latest.id()) {
      // The request is as old as the run, or was compared with it when its client began to follow.
      spec.clear_inputs();
      if (latest.spec().has_inputs()) {
        *spec.mutable_inputs() = latest.spec().inputs();
      }
    } else if (spec.has_inputs()) {
      mark_outputs(latest, *spec.mutable_inputs());
    }
  }

  /// Where the user might otherwise take the results for those of the same code.
  void mention_changes(const pb::Run& latest, const pb::Submit& submit,
                       pb::Admission& admission) const {
    const bool could_go_on = can_change_space(latest.spec()) && can_change_space(submit.spec());
    const bool not_extended = admission.run().id() != latest.id() &&
                              submit.on_change() != pb::Submit::FRESH &&
                              (could_go_on || asks_for_more(latest.spec(), submit.spec()));
    const bool accepted =
        admission.kind() != pb::Admission::STARTED && submit.on_change() == pb::Submit::ACCEPT;
    const std::vector<std::string> changes = not_extended || accepted
                                                 ? list_changes(latest, submit.spec(), registry_)
                                                 : std::vector<std::string>();
    if (!changes.empty()) {
      admission.add_warnings(fmt::format(
          "{} {}:\n{}{}", latest.id(), accepted ? "goes on, although" : "is not extended, because",
          changes_as_text(changes),
          not_extended && could_go_on && submit.on_change() != pb::Submit::ACCEPT
              ? "\nWith --accept-changes it would have been. To build on "
                "its trials now, name it in tune.from."
              : ""));
    }
  }

  /// Takes up the run's checkpoint, unless it holds no progress.
  Result<> recover(const pb::Submit& submit, const pb::Checkpoint& start, pb::OpenedRun& opened) {
    pb::Admission& admission = *opened.mutable_admission();
    const pb::Run& run = admission.run();
    auto [checkpoint, warning] = TRY(load_checkpoint(folder_of(run.id())));
    if (!checkpoint && run.train().totals().generations() > 0) {
      warning = fmt::format("the checkpoints of {} are gone, so it starts over", run.id());
    }
    if (!warning.empty()) {
      admission.add_warnings(warning);
    }
    const bool unchanged = list_changes(run, submit.spec(), registry_).empty();
    // Generations in which everything failed are not progress.
    // Baselines alone are worth keeping, but not worth refusing a change for.
    const bool has_baselines = checkpoint && !checkpoint->corpus().items().empty() &&
                               run.status() != pb::Run::FAILED && unchanged;
    if (checkpoint &&
        (has_learnt(checkpoint->totals()) || checkpoint->has_driver_state() || has_baselines)) {
      TRY(check_resumable(run, submit, registry_));
      admission.set_kind(run.status() == pb::Run::SUCCEEDED ? pb::Admission::EXTENDED
                                                            : pb::Admission::RESUMED);
      if (checkpoint->objective_hash() !=
              (unchanged ? run.spec() : submit.spec()).objective_hash() ||
          objective_may_differ(run, submit.spec())) {
        TRY(forget_scores(*checkpoint, start.corpus(), submit.spec().experiment().train()));
      }
      *opened.mutable_checkpoint() = std::move(*checkpoint);
    }
    return {};
  }

  /// A version whose end could not be stored must not be taken up again beside its successor.
  Result<> retire(pb::Run run) {
    if (!is_active(run)) {
      return catalog_.set_pending(run.id(), nullptr);
    }
    run.set_status(pb::Run::INTERRUPTED);
    open_.erase(run.id());
    return catalog_.transaction([&]() -> Result<> {
      TRY(catalog_.put(run));
      return catalog_.set_pending(run.id(), nullptr);
    });
  }

  /// The nodes fetch them from the run's folder.
  Result<> keep_libraries(const pb::OpenRun& request, const std::string& id) {
    for (const auto& [digest, library] : request.libraries()) {
      TRY(make_folders(folder_of(id) / plugins_folder));
      TRY(replace_file(folder_of(id) / plugins_folder / digest, {library}, 0600));
    }
    return {};
  }

  Result<> begin_afresh(const pb::Run& run) {
    const Path folder = folder_of(run.id());
    if (run.attempt() == 0 && (path_exists(folder / parameters_file) ||
                               path_exists(folder / "output") || path_exists(folder / "logs"))) {
      return bad_input(
          "{} holds results that {} does not list; move it away, or choose another --dir",
          folder.string(), (folder_ / "state.db").string());
    }
    TRY(make_folders(folder));
    remove_checkpoints(folder);
    return {};
  }

  void renew_record(const pb::Submit& submit, std::uint64_t extra_trials,
                    pb::OpenedRun& opened) const {
    pb::Run& run = *opened.mutable_admission()->mutable_run();
    const bool job = submit.spec().experiment().has_job();
    pb::Run renewed;
    renewed.set_id(run.id());
    renewed.set_version(run.version());
    renewed.set_attempt(run.attempt() + 1);
    *renewed.mutable_spec() = submit.spec();
    if (opened.admission().kind() != pb::Admission::STARTED &&
        list_changes(run, submit.spec(), registry_).empty()) {
      // It goes on as it began, even if this release reads the same file otherwise.
      renewed.mutable_spec()->set_objective_hash(run.spec().objective_hash());
      if (submit.spec().experiment().has_tune()) {
        *renewed.mutable_spec()->mutable_experiment()->mutable_tune()->mutable_space() =
            run.spec().experiment().tune().space();
      }
    }
    if (traits_of(submit.spec()).own_machines()) {
      // The same as before, so that machines that are still there are found.
      renewed.mutable_spec()->set_node_group(run.spec().node_group().empty()
                                                 ? "troupe-" + to_hex(random_bytes(5))
                                                 : run.spec().node_group());
    }
    renewed.set_status(job || !submit.spec().after().empty() ? pb::Run::QUEUED : pb::Run::RUNNING);
    renewed.set_submitted(submit.rejoin() == run.id() ? run.submitted() : wall_time());
    renewed.set_folder(folder_of(run.id()));
    *renewed.mutable_places() = run.places();
    if (job) {
      if (!is_search(submit.spec())) {
        opened.mutable_statuses()->resize(submit.spec().trial_count(), pb::Run::QUEUED);
      }
      renewed.mutable_spec()->set_trial_count(std::max<std::uint64_t>(
          opened.statuses().size(),
          is_search(submit.spec())
              ? std::min(max_searched, submit.spec().trial_count() + extra_trials)
              : 0));
      count_statuses(opened.statuses(), *renewed.mutable_job());
    } else {
      *renewed.mutable_train()->mutable_totals() = opened.checkpoint().totals();
    }
    run = std::move(renewed);
  }

  Result<> store_opening(const pb::OpenRun& request, const pb::OpenedRun& opened,
                         std::span<const pb::TrialRecord> more_rows, const std::string& settings) {
    const pb::Run& run = opened.admission().run();
    const bool resubmitted = request.submit().rejoin() != run.id();
    TRY(make_folders(folder_of(run.id())));
    if (resubmitted) {
      std::filesystem::remove(cancel_request_of(run));
      TRY(write_file(folder_of(run.id()) / "experiment.json", {settings}, 0600));
    }
    TRY(catalog_.transaction([&]() -> Result<> {
      TRY(catalog_.put(run));
      pb::SaveTrials::Changes renewed;
      renewed.mutable_records()->Add(more_rows.begin(), more_rows.end());
      renewed.mutable_records()->MergeFrom(opened.records());
      if (opened.has_best()) {
        *renewed.mutable_best() = opened.best();
      }
      TRY(catalog_.put_trials(run.id(), renewed));
      if (resubmitted && !is_embedded(run.spec())) {
        pb::OpenRun pending = request;
        pending.mutable_submit()->set_rejoin(run.id());
        pending.mutable_submit()->set_on_change(pb::Submit::REFUSE);
        pending.mutable_submit()->clear_resolved();
        pending.mutable_submit()->clear_unless_done();
        pending.clear_imported();
        TRY(catalog_.set_pending(run.id(), &pending));
      }
      return catalog_.trim_metrics(run.id(), run.train().totals().generations());
    }));
    TRY(begin_metric_files(run));
    TRY(make_folders(folder_of(run.id()) / "logs"));
    protect_run_folder(folder_of(run.id()));
    open_[run.id()] = publishes_whole_rows(run.spec());
    return {};
  }

  const Path& folder_;
  Catalog& catalog_;
  const Registry& registry_;
  OpenRuns& open_;
};

}  // namespace

Result<pb::OpenedRun> open_run(const pb::OpenRun& request, const Path& store, Catalog& catalog,
                               const Registry& registry, OpenRuns& open_runs) {
  return RunOpener(store, catalog, registry, open_runs).open(request);
}

}  // namespace troupe
