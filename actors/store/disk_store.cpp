#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/npy.hpp"
#include "actors/base/policy_file.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/store/checkpoints.hpp"
#include "actors/store/files/folder.hpp"
#include "actors/store/metric_files.hpp"
#include "actors/store/run_folders.hpp"
#include "actors/store/run_opening.hpp"
#include "actors/store/run_store.hpp"
#include "actors/store/store_folder.hpp"
#include "actors/store/summaries.hpp"

namespace troupe {
namespace {

constexpr off_t max_output_size = off_t{256} << 20;
/// So long after a run has ended, its `files` are still worth not sending again.
constexpr double seconds_cached = 7 * 86400;

Result<> append_output(const Path& file, std::string_view text) {
  const Fd log = TRY(open_file(file, O_WRONLY | O_CREAT | O_APPEND, 0600));
  const off_t size = ::lseek(log.get(), 0, SEEK_END);
  if (size >= max_output_size) {
    return {};
  }
  const bool fills = size + static_cast<off_t>(text.size()) >= max_output_size;
  if (!write_all(log.get(), text) ||
      (fills && !write_all(log.get(), "\n[troupe: this log is full; later output is dropped]\n"))) {
    return system_failure(fmt::format("cannot write {}", file.string()));
  }
  return {};
}

/// Returns the file's hash.
Result<std::string> write_policy(const Path& file, const std::string& values,
                                 const std::string& note) {
  const std::string header = npy_header(values.size() / sizeof(float));
  TRY(replace_file(file, {header, values, note}));
  return to_hex(sha256({header, values, note}));
}

class DiskStore final : public RunStore {
public:
  DiskStore(StoreFolder home, const Registry& registry)
      : home_(std::move(home)),
        folder_(home_.path()),
        catalog_(home_.catalog()),
        registry_(registry) {}

  Result<bool> repair() override { return home_.repair(); }

  Result<pb::OpenedRun> open(const pb::OpenRun& request) override {
    // A run that could not be stored for good is not taken on.
    TRY(make_folders(folder_));
    TRY(repair());
    pb::OpenedRun opened = TRY(open_run(request, folder_, catalog_, registry_, open_));
    if (const pb::Run& run = opened.admission().run();
        opened.admission().kind() != pb::Admission::ALREADY_ENDED) {
      TRY(publish(run, rows()));
      TRY(run.spec().experiment().has_job() ? Result<>() : open_service(opened));
    }
    return opened;
  }

  Result<pb::Checkpoint> take_checkpoint(const std::string& id) override {
    if (const auto start = starts_.find(id); start != starts_.end()) {
      return start->second;
    }
    pb::ListRuns question;
    question.set_run(id);
    pb::Run run = TRY(list(question)).runs(0);
    pb::Checkpoint checkpoint =
        TRY(load_checkpoint(folder_of(id))).checkpoint.value_or(pb::Checkpoint());
    *run.mutable_train()->mutable_totals() = checkpoint.totals();
    TRY(catalog_.trim_metrics(id, checkpoint.totals().generations()));
    TRY(begin_metric_files(run));
    return checkpoint;
  }

  Result<> stage(const pb::SaveProgress& progress) override {
    return progress.has_checkpoint()
               ? stage_checkpoint(folder_of(progress.main().run()), progress.checkpoint())
               : Result<>();
  }

  Result<pb::Saved> save(const pb::SaveProgress& progress) override {
    const std::string& id = progress.main().run();
    const Path folder = folder_of(id);
    // A trainer sends a save again if the answer was lost. Its totals tell that from the next one.
    const std::string totals = progress.checkpoint().totals().SerializeAsString();
    const bool repeated = progress.has_checkpoint() && saved_totals_[id] == totals;
    // Metrics first: a resumed run can trim extra ones, but could not fill a gap.
    if (!repeated && (!progress.metrics().empty() || !progress.validations().empty())) {
      TRY(catalog_.transaction([&] { return catalog_.put_metrics(progress); }));
      TRY(append_metrics(folder, progress));
    }
    if (progress.has_checkpoint()) {
      TRY(commit_checkpoint(folder));
      starts_.erase(id);
      saved_totals_[id] = totals;
    }
    if (!progress.scalars().empty()) {
      TRY(append_metrics(folder, progress.scalars()));
    }
    if (!progress.activity().empty()) {
      const Path staged = (folder / activity_file).concat(partial_suffix);
      TRY(write_file(staged, {progress.activity()}));
      TRY(rename_file(staged, folder / activity_file));
    }
    if (!progress.output().empty()) {
      TRY(append_output(folder / "output.log", progress.output()));
    }
    return progress.export_parameters() ? export_policies(id, progress.checkpoint()) : pb::Saved();
  }

  Result<> close(const pb::Run& run) override {
    starts_.erase(run.id());
    saved_totals_.erase(run.id());
    std::error_code ignored;
    for (const char* name : {plugins_folder, inputs_folder}) {
      remove_tree(folder_of(run.id()) / name);
    }
    TRY(catalog_.transaction([&]() -> Result<> {
      TRY(catalog_.put(run));
      return run.status() == pb::Run::INTERRUPTED ? Result<>()
                                                  : catalog_.set_pending(run.id(), nullptr);
    }));
    if (!is_embedded(run.spec()) && run.status() != pb::Run::INTERRUPTED) {
      // Its request held the environment of its submitter. The run has ended even if this fails.
      std::ignore = catalog_.erase_deleted();
    }
    open_.erase(run.id());
    TRY(publish(run, is_embedded(run.spec()) ? rows() : nullptr));
    std::filesystem::remove(cancel_request_of(run), ignored);
    return {};
  }

  Result<> save_stop(const pb::StopRun& stop) override { return catalog_.put_stop(stop); }

  Result<> save_trials(const pb::SaveTrials& changes) override {
    for (const auto& [id, changed] : changes.runs()) {
      // Not worth holding up every job for.
      std::ignore =
          changed.scalars().empty() ? Result<>() : append_metrics(folder_of(id), changed.scalars());
    }
    TRY(catalog_.transaction([&]() -> Result<> {
      for (const auto& [id, changed] : changes.runs()) {
        TRY(catalog_.put_trials(id, changed));
      }
      return {};
    }));
    for (const auto& [id, changed] : changes.runs()) {
      if (const auto run = open_.find(id); run != open_.end()) {
        append_trials(folder_of(id), changed, run->second);
      }
    }
    return {};
  }

  Result<> save_summary(const pb::Run& run) override {
    return open_.contains(run.id()) ? write_summary(folder_of(run.id()), run) : Result<>();
  }

  Result<> set_drained(const pb::Drain& drain) override { return catalog_.set_drained(drain); }

  Result<pb::Recalled> recall() override {
    TRY(home_.check_all());
    return catalog_.recall();
  }

  Result<pb::RunList> list(const pb::ListRuns& request) override {
    pb::RunList page = TRY(catalog_.list(request));
    for (pb::Run& run : *page.mutable_runs()) {
      relocate(run, folder_of(run.id()));
    }
    return page;
  }

  Result<pb::TrialPage> list_trials(const pb::ListTrials& request) override {
    return catalog_.list_trials(request);
  }

  Result<> remove(const std::string& id) override {
    TRY(catalog_.key_of(id));
    // The folder first, so that an interrupted removal can be repeated.
    TRY(remove_run_folder(TRY(run_folder(folder_, id))));
    TRY(catalog_.transaction([&] { return catalog_.remove(id); }));
    std::ignore = catalog_.erase_deleted();
    return {};
  }

  Result<pb::KeepChunks> list_needs() override {
    const std::set<std::string> pending = TRY(catalog_.pending_ids());
    pb::KeepChunks needs;
    TRY(for_each_run([&](const pb::ListRuns& request) { return catalog_.list(request); },
                     [&](const pb::Run& run) {
                       if (open_.contains(run.id()) || pending.contains(run.id())) {
                         needs.add_active_runs(run.id());
                         *needs.add_trees() = run.spec().tree();
                       } else if (wall_time() - std::max(run.submitted(), run.ended()) <
                                  seconds_cached) {
                         *needs.add_cached_trees() = run.spec().tree();
                       }
                     }));
    return needs;
  }

private:
  /// A standing coordinator's copies are only against damage, and not worth failing for.
  Result<> publish(const pb::Run& run, const TrialPages& pages) {
    const Result<> published = publish_run(folder_of(run.id()), run, pages);
    return is_embedded(run.spec()) ? published : Result<>();
  }

  TrialPages rows() {
    return [this](const pb::ListTrials& request) { return list_trials(request); };
  }

  Result<> for_each_row(const std::string& id, const std::function<void(pb::TrialRecord&)>& visit) {
    pb::ListTrials request;
    request.set_run(id);
    request.set_whole(true);
    return for_each_trial(rows(), request, visit);
  }

  [[nodiscard]] Path folder_of(const std::string& id) const {
    return run_folder(folder_, id).value();
  }

  [[nodiscard]] Path parameters_of(const std::string& id) const {
    return folder_of(id) / parameters_file;
  }

  [[nodiscard]] Path best_of(const std::string& id) const { return folder_of(id) / "best.npy"; }

  Result<pb::Saved> export_policies(const std::string& id, const pb::Checkpoint& checkpoint) {
    pb::Saved saved;
    saved.set_parameters_file(parameters_of(id).string());
    saved.set_parameters_sha256(
        TRY(write_policy(parameters_of(id), checkpoint.model().parameters(),
                         policy_note(checkpoint.layout(), checkpoint.observations()))));
    if (const pb::Policy& best = checkpoint.best(); checkpoint.has_best()) {
      saved.set_best_file(best_of(id).string());
      saved.set_best_sha256(TRY(write_policy(
          best_of(id), best.parameters(), policy_note(checkpoint.layout(), best.observations()))));
    }
    return saved;
  }

  /// Keeps the checkpoint for the main process.
  Result<> open_service(pb::OpenedRun& opened) {
    const std::string& id = opened.admission().run().id();
    saved_totals_[id] = opened.checkpoint().totals().SerializeAsString();
    starts_[id] = std::move(*opened.mutable_checkpoint());
    opened.clear_checkpoint();
    TRY(catalog_.read_job(id, opened));
    return for_each_row(id, [&](const pb::TrialRecord& record) {
      opened.mutable_admission()->set_earlier_attempts((*opened.add_records() = record).started());
    });
  }

  StoreFolder home_;
  const Path& folder_;
  Catalog& catalog_;
  const Registry& registry_;
  OpenRuns open_;
  /// By the id of an open service: what it starts from, until it has saved a checkpoint; and the
  /// totals of its latest checkpoint.
  std::map<std::string, pb::Checkpoint> starts_;
  std::map<std::string, std::string> saved_totals_;
};

}  // namespace

Result<std::unique_ptr<RunStore>> open_disk_store(const Path& folder, const Registry& registry,
                                                  std::string_view advice) {
  return std::make_unique<DiskStore>(TRY(StoreFolder::open(folder, advice)), registry);
}

}  // namespace troupe
