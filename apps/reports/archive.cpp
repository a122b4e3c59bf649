#include "apps/reports/archive.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <mutex>
#include <set>
#include <thread>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/client/coordinator_client.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/store/artifact_files.hpp"
#include "actors/store/checkpoints.hpp"
#include "actors/store/files/folder.hpp"
#include "actors/store/run_folders.hpp"
#include "actors/store/run_store.hpp"
#include "actors/store/summaries.hpp"
#include "apps/reports/run_report.hpp"

namespace troupe {
namespace {

ArtifactCalls files_on_this_machine(const pb::Run& run) {
  const Path store = store_of(run);
  return {[store](const pb::ListFiles& request) { return serve(store, request); },
          [store](const pb::ReadFile& request) { return serve(store, request); }};
}

template <class ListPage>
Result<std::vector<pb::Run>> all_pages(const ListPage& list_page) {
  std::vector<pb::Run> runs;
  TRY(for_each_run(list_page, [&](pb::Run& run) { runs.push_back(std::move(run)); }));
  return runs;
}

pb::StopRun order_to_cancel(const std::string& name) {
  pb::StopRun order;
  order.set_run(name);
  order.set_user(user_name());
  order.set_status(pb::Run::CANCELLED);
  return order;
}

class CoordinatorArchive final : public Archive {
public:
  CoordinatorArchive(CoordinatorClient& client, bool own) : client_(client), own_(own) {}

  Result<std::vector<pb::Run>> list() override {
    return all_pages([this](const pb::ListRuns& request) { return client_.list_runs(request); });
  }

  Result<pb::Run> find(const std::string& name) override {
    pb::ListRuns request;
    request.set_run(name);
    request.set_user(user_name());
    request.set_brief(true);
    return name.empty() ? bad_input("name a run")
                        : Result<pb::Run>(TRY(client_.list_runs(request)).runs(0));
  }

  Result<> complete(pb::Run& run) override {
    pb::ListRuns request;
    request.set_run(run.id());
    run = TRY(client_.list_runs(request)).runs(0);
    return {};
  }

  TrialPages trials_of(const pb::Run& /*run*/) override { return trials_at(client_); }

  ArtifactCalls files_of(const pb::Run& run) override {
    return own_ ? files_on_this_machine(run) : client_.artifacts();
  }

  Result<pb::Run> cancel(const std::string& name) override {
    pb::Run run = TRY(client_.stop_run(order_to_cancel(name))).run();
    if (run.status() == pb::Run::INTERRUPTED && !is_embedded(run.spec())) {
      return fail(Fault::unreachable, "the coordinator is shutting down");
    }
    return run;
  }

  void begin_to_cancel(const pb::Run& run) override {
    caf::anon_send(client_.coordinator(), order_to_cancel(run.id()));
  }

  Result<> remove(const pb::Run& run) override { return client_.remove_run(run.id()); }

  Result<> tidy() override {
    TRY(client_.call<pb::Done>(CoordinatorClient::until_saved, pb::Tidy()));
    return {};
  }

private:
  CoordinatorClient& client_;
  bool own_;
};

std::vector<Path> stores_at(const Path& folder) {
  std::vector<Path> stores;
  for (const char* pattern : {"state.db", "*/state.db", "../state.db"}) {
    for (const std::string& file :
         stores.empty() ? matching_files(folder, pattern) : std::vector<std::string>()) {
      stores.push_back((folder / file).lexically_normal().parent_path());
    }
  }
  return stores;
}

/// A run's record is stored when it begins and when it ends. This adds what a run that was cut off
/// had stored since, in its checkpoint or in the rows of its trials.
Result<> add_stored_progress(RunStore& store, pb::Run& run) {
  if (!run.spec().experiment().has_job()) {
    if (const auto checkpoint = peek_at_checkpoint(run.folder());
        checkpoint && checkpoint->has_totals()) {
      *run.mutable_train()->mutable_totals() = checkpoint->totals();
    }
    return {};
  }
  pb::ListTrials request;
  request.set_run(run.id());
  request.set_whole(!run.spec().experiment().has_tune());
  std::string statuses;
  TRY(for_each_trial(std::bind_front(&RunStore::list_trials, &store), request,
                     [&](const pb::TrialRecord& row) {
                       const bool cut_off = row.status() == pb::Run::RUNNING;
                       statuses += static_cast<char>(cut_off ? pb::Run::INTERRUPTED : row.status());
                       if (request.whole()) {
                         *run.mutable_job()->mutable_context() = row.context();
                         run.mutable_job()->set_restarts(row.restarts());
                       }
                     }));
  count_statuses(statuses, *run.mutable_job());
  return {};
}

class FolderArchive final : public Archive {
public:
  FolderArchive(std::vector<Path> stores, const Registry& registry)
      : stores_(std::move(stores)), registry_(registry) {}
  /// It looks for the stores at `root` each time.
  FolderArchive(Path root, const Registry& registry, std::vector<pb::Run> others)
      : root_(std::move(root)), registry_(registry), others_(std::move(others)) {}

  Result<std::vector<pb::Run>> list() override { return runs_in(stores()); }

  [[nodiscard]] std::string key_of(const pb::Run& run) const override {
    const Path store = store_of(run);
    const bool has_neighbours = root_ ? store.parent_path() == *root_ : stores_.size() > 1;
    return has_neighbours ? fmt::format("{}/{}", store.filename().string(), run.id()) : run.id();
  }

  Result<pb::Run> find(const std::string& name) override {
    std::vector<Path> stores = this->stores();
    // A key names its store, so the others need not be read.
    const auto named = std::ranges::find_if(stores, [&](const Path& store) {
      return name.starts_with(store.filename().string() + '/');
    });
    std::vector<pb::Run> runs = runs_in(named == stores.end() ? stores : std::vector{*named});
    std::vector<std::string> names;
    for (pb::Run& run : runs) {
      if (run.id() == name && std::ranges::count(runs, name, &pb::Run::id) > 1) {
        return bad_input("several folders hold a run {}; choose one, as with --dir {}", name,
                         shell_word(store_of(run).string()));
      }
      if (run.id() == name || key_of(run) == name ||
          names.emplace_back(run.spec().experiment().name()) == name) {
        return std::move(run);
      }
    }
    std::ranges::sort(names);
    names.erase(std::ranges::unique(names).begin(), names.end());
    return bad_input("there is no run {} here{}{}", quote(name), names.empty() ? "" : "; ",
                     names.empty() ? "" : suggest(name, names));
  }

  Result<> complete(pb::Run& run) override {
    if (is_embedded(run.spec())) {
      run = TRY(read_whole_record(run));
      return {};
    }
    pb::ListRuns request;
    request.set_run(run.id());
    const pb::Run whole =
        TRY(in_database(run, [&](RunStore& store) { return store.list(request); })).runs(0);
    *run.mutable_spec() = whole.spec();
    if (!whole.train().items().empty()) {
      *run.mutable_train()->mutable_items() = whole.train().items();
    }
    return {};
  }

  TrialPages trials_of(const pb::Run& run) override {
    return [this, run](const pb::ListTrials& request) {
      return is_embedded(run.spec())
                 ? read_trials(run.folder(), request)
                 : in_database(run, [&](RunStore& store) { return store.list_trials(request); });
    };
  }

  ArtifactCalls files_of(const pb::Run& run) override { return files_on_this_machine(run); }

  Result<pb::Run> cancel(const std::string& name) override {
    pb::Run run = TRY(find(name));
    if (!is_active(run)) {
      return bad_input("{} is not running", quote(name));
    }
    TRY(write_file(cancel_request_of(run), {}));
    while (is_active(run)) {
      std::this_thread::sleep_for(50ms);
      run = TRY(find(key_of(run)));
    }
    return run;
  }

  void begin_to_cancel(const pb::Run& run) override {
    std::ignore = write_file(cancel_request_of(run), {});
  }

  Result<> remove(const pb::Run& run) override {
    if (is_active(run)) {
      return bad_input("{} has not ended; cancel it first", run.id());
    }
    TRY(in_database(run, [&](RunStore& store) { return store.remove(run.id()); }));
    removed_from_.insert(store_of(run));
    return {};
  }

  Result<> tidy() override {
    for (const Path& folder : std::exchange(removed_from_, {})) {
      // The store stays locked, so no submission is under way.
      const auto store = TRY(open_disk_store(folder, registry_));
      TRY(serve(folder, TRY(store->list_needs())));
    }
    return {};
  }

private:
  [[nodiscard]] std::vector<Path> stores() const { return root_ ? stores_at(*root_) : stores_; }

  [[nodiscard]] std::vector<pb::Run> runs_in(const std::vector<Path>& stores) const {
    std::vector<pb::Run> runs = others_;
    for (const Path& store : stores) {
      std::ranges::move(read_summaries(store), std::back_inserter(runs));
    }
    std::ranges::sort(runs, std::greater(), &pb::Run::submitted);
    return runs;
  }

  /// The database is held only for the call, so that a run or a coordinator can start again.
  template <class Read>
  std::invoke_result_t<Read, RunStore&> in_database(const pb::Run& run, const Read& read) {
    const std::scoped_lock lock(database_mutex_);
    return TRY(open_disk_store(store_of(run), registry_))->with_repairs(read);
  }

  std::mutex database_mutex_;
  std::optional<Path> root_;
  std::vector<Path> stores_;
  std::set<Path> removed_from_;
  const Registry& registry_;
  /// Of a standing coordinator that has stopped.
  std::vector<pb::Run> others_;
};

}  // namespace

Result<Trials> Archive::load(pb::Run& run) {
  // Of what a brief record leaves out, reports show only these.
  if (run.spec().experiment().has_tune() || !run.train().items().empty()) {
    TRY(complete(run));
  }
  Trials trials;
  TRY(trials.update(run, trials_of(run)));
  return trials;
}

TrialPages trials_at(CoordinatorClient& client) {
  return [&client](const pb::ListTrials& request) { return client.list_trials(request); };
}

std::unique_ptr<Archive> coordinator_archive(CoordinatorClient& client, bool own) {
  return std::make_unique<CoordinatorArchive>(client, own);
}

Result<std::unique_ptr<Archive>> archive_in(const Path& given, const Registry& registry) {
  const Path folder =
      normal_folder(std::filesystem::weakly_canonical(std::filesystem::absolute(given)));
  if (path_exists(folder) && !std::filesystem::is_directory(folder)) {
    return bad_input("{} is no folder; name a run's or a coordinator's --dir", given.string());
  }
  const std::vector<Path> stores = stores_at(folder);
  std::vector<pb::Run> standing;
  if (stores.size() == 1 && path_exists(stores.front() / "runs")) {
    const auto store = TRY(
        open_disk_store(stores.front(), registry,
                        "to watch a running coordinator, use --coordinator, or its own --http"));
    standing = TRY(store->with_repairs([](RunStore& runs) {
      return all_pages([&](const pb::ListRuns& request) { return runs.list(request); });
    }));
    std::erase_if(standing, [](const pb::Run& run) { return is_embedded(run.spec()); });
    for (pb::Run& run : standing) {
      run.set_folder(TRY(run_folder(stores.front(), run.id())));
      if (is_active(run) || run.status() == pb::Run::INTERRUPTED) {
        run.set_status(pb::Run::INTERRUPTED);
        run.clear_waiting();
        TRY(add_stored_progress(*store, run));
      }
    }
  }
  return std::make_unique<FolderArchive>(folder, registry, std::move(standing));
}

std::unique_ptr<Archive> folder_archive(std::vector<Path> stores, const Registry& registry) {
  return std::make_unique<FolderArchive>(std::move(stores), registry);
}

}  // namespace troupe
