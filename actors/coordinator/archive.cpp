#include "actors/coordinator/archive.hpp"

#include <algorithm>
#include <thread>

#include "actors/base/machine.hpp"
#include "actors/base/run_record.hpp"
#include "actors/base/text.hpp"
#include "actors/coordinator/host.hpp"
#include "actors/runtime/files/folder.hpp"
#include "actors/store/depot_files.hpp"
#include "actors/store/run_folders.hpp"
#include "actors/store/run_store.hpp"

namespace troupe {
namespace {

class CoordinatorArchive final : public Archive {
public:
  explicit CoordinatorArchive(Host& host) : host_(host) {}

  Result<std::vector<pb::Run>> list() override {
    std::vector<pb::Run> runs;
    pb::ListRuns request;
    for (bool more = true; more;) {
      const pb::RunList page = TRY(host_.list_runs(request));
      runs.insert(runs.end(), page.runs().begin(), page.runs().end());
      request.set_from(page.next());
      more = page.next() != 0;
    }
    return runs;
  }

  Result<pb::Run> find(const std::string& name) override {
    pb::ListRuns request;
    request.set_run(name);
    request.set_user(user_name());
    return name.empty() ? bad_input("name a run")
                        : Result<pb::Run>(TRY(host_.list_runs(request)).runs(0));
  }

  DepotCalls files_of(const pb::Run& /*run*/) override { return host_.depot(); }

  Result<pb::Run> cancel(const std::string& name) override {
    pb::StopRun request;
    request.set_run(name);
    request.set_user(user_name());
    request.set_status(pb::Run::CANCELLED);
    return TRY(host_.stop_run(request)).run();
  }

  Result<> remove(const pb::Run& run) override { return host_.remove_run(run.id()); }

private:
  Host& host_;
};

class FolderArchive final : public Archive {
public:
  FolderArchive(std::vector<Path> stores, const Registry& registry)
      : stores_(std::move(stores)), registry_(registry) {}

  Result<std::vector<pb::Run>> list() override {
    std::vector<pb::Run> runs;
    for (const Path& store : stores_) {
      std::ranges::move(read_summaries(store), std::back_inserter(runs));
    }
    std::ranges::sort(runs, std::greater(), &pb::Run::submitted);
    return runs;
  }

  Result<pb::Run> find(const std::string& name) override {
    std::vector<std::string> names;
    for (pb::Run& run : TRY(list())) {
      if (run.id() == name || names.emplace_back(run.spec().experiment().name()) == name) {
        return std::move(run);
      }
    }
    std::ranges::sort(names);
    names.erase(std::ranges::unique(names).begin(), names.end());
    return bad_input("there is no run {} here{}{}", quote(name), names.empty() ? "" : "; ",
                     names.empty() ? "" : suggest(name, names));
  }

  DepotCalls files_of(const pb::Run& run) override {
    const Path store = Path(run.folder()).parent_path();
    return {[store](const pb::ListFiles& request) { return serve(store, request); },
            [store](const pb::ReadFile& request) { return serve(store, request); }};
  }

  Result<pb::Run> cancel(const std::string& name) override {
    pb::Run run = TRY(find(name));
    if (!is_active(run)) {
      return bad_input("{} is not running", quote(name));
    }
    TRY(write_file(cancel_request_of(run), {}));
    while (is_active(run)) {
      std::this_thread::sleep_for(50ms);
      run = TRY(find(run.id()));
    }
    return run;
  }

  Result<> remove(const pb::Run& run) override {
    if (is_active(run)) {
      return bad_input("{} has not ended; cancel it first", run.id());
    }
    const Path store = Path(run.folder()).parent_path();
    const auto runs = TRY(open_disk_store(store, registry_));
    TRY(serve(store, TRY(runs->remove(run.id()))));
    return {};
  }

private:
  std::vector<Path> stores_;
  const Registry& registry_;
};

}  // namespace

std::unique_ptr<Archive> coordinator_archive(Host& host) {
  return std::make_unique<CoordinatorArchive>(host);
}

std::unique_ptr<Archive> folder_archive(std::vector<Path> stores, const Registry& registry) {
  return std::make_unique<FolderArchive>(std::move(stores), registry);
}

}  // namespace troupe
