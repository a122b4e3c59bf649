#include "actors/store/store_folder.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/store/resumption.hpp"
#include "actors/store/run_folders.hpp"
#include "actors/store/summaries.hpp"

namespace troupe {
namespace {

constexpr Duration between_failed_repairs = 5s;
constexpr const char* resume_by_hand = "; the same command resumes it";

/// The kernel drops the lock however its holder dies, so a stale file is harmless.
Result<Fd> lock_folder(const Path& folder, std::string_view advice) {
  const Path file = folder / "lock";
  Fd lock = TRY(open_file(file, O_RDWR | O_CREAT));
  struct flock whole = {};
  whole.l_type = F_WRLCK;
  if (::fcntl(lock.get(), F_OFD_SETLK, &whole) != 0) {
    if (errno != EAGAIN && errno != EACCES) {
      return system_failure(fmt::format("cannot lock {}", file.string()));
    }
    const std::string holder(trim(read_file(file, 1024).value_or("")));
    return bad_input("{} is in use by {}; {}", folder.string(),
                     holder.empty() ? "another process" : holder, advice);
  }
  std::ignore = ::ftruncate(lock.get(), 0);
  write_all(lock.get(), fmt::format("process {} on {}\n", ::getpid(), host_name()));
  return lock;
}

/// Format 1 left these readable by all.
void protect_old_files(const Path& store) {
  for (const std::string& id : ids_of_folders(store)) {
    std::ignore = run_folder(store, id).map(protect_run_folder);
  }
  for (const std::string& name : matching_files(store, "chunks/*/*")) {
    make_private(store / name);
  }
}

std::string some_runs(const std::vector<std::string>& ids) {
  return ids.size() == 1 ? ids.front()
                         : fmt::format("{}, such as {}", count_of(ids.size(), "run"), ids.front());
}

/// A submission that crashed before it was stored leaves only `experiment.json`.
bool holds_a_run(const Path& folder) {
  const auto has = [&](const char* name) { return path_exists(folder / name); };
  return has("experiment.json") &&
         std::ranges::any_of(std::array{"summary", "logs", "output", "checkpoint"}, has);
}

/// For a run of which only the id and the files are left.
pb::Run record_without_details(const std::string& id, const Path& folder) {
  const std::string series = series_of(id);
  const std::size_t name = series.rfind('/') + 1;
  pb::Run run;
  run.set_id(id);
  run.set_version(
      static_cast<std::uint32_t>(parse_number(id.substr(series.size() + 1)).value_or(0)));
  run.mutable_spec()->set_user(series.substr(0, name - std::min<std::size_t>(name, 1)));
  run.mutable_spec()->mutable_experiment()->set_name(series.substr(name));
  run.mutable_spec()->mutable_experiment()->mutable_job();
  run.set_status(pb::Run::FAILED);
  run.set_error("its record is lost, so how it ended is unknown; its files are in its folder");
  run.set_submitted(last_sign_of_life(folder));
  run.set_cannot_resume(true);
  return run;
}

pb::Run record_from_folder(const std::string& id, const Path& folder) {
  Result<pb::Run> run = read_record_file(folder / "record");
  const bool from_summary = !run;
  if (from_summary) {
    run = read_record_file(folder / "summary");
  }
  if (run && from_summary) {
    // Only release 0.1.0 kept all of `tune` there.
    run->set_cannot_resume(true);
    if (run->job().old_statuses().empty()) {
      run->mutable_spec()->mutable_experiment()->clear_tune();
    }
    drop_old_trials(*run);
  }
  if (!run || run->id() != id) {
    run = record_without_details(id, folder);
  }
  if (is_search(run->spec()) && !publishes_whole_rows(run->spec())) {
    run->set_cannot_resume(true);
  }
  if (is_active(*run)) {
    run->set_status(pb::Run::INTERRUPTED);
    run->set_error(fmt::format("its record was lost while it was going on{}",
                               run->cannot_resume() ? "" : resume_by_hand));
  }
  if (run->ended() == 0) {
    run->set_ended(last_sign_of_life(folder));
  }
  run->set_folder(folder);
  return std::move(*run);
}

Result<> restore_rows(Catalog& catalog, const pb::Run& run) {
  pb::ListTrials request;
  for (bool more = true; more;) {
    pb::TrialPage page = read_trials(run.folder(), request).value_or(pb::TrialPage());
    pb::SaveTrials::Changes changes;
    changes.mutable_records()->Swap(page.mutable_records());
    for (pb::TrialRecord& row : *changes.mutable_records()) {
      if (row.has_trial()) {
        *row.mutable_trial() = unpacked(row.trial());
      }
    }
    if (run.job().has_best()) {
      *changes.mutable_best() = run.job().best();
    }
    TRY(catalog.put_trials(run.id(), changes));
    *request.mutable_after() = page.next();
    more = page.more();
  }
  return {};
}

/// A folder's files are written after the commit, so they can be ahead only if commits were lost.
bool is_ahead(const pb::Run& in_folder, const pb::Run& stored) {
  return in_folder.id() == stored.id() &&
         (in_folder.attempt() > stored.attempt() ||
          (in_folder.attempt() == stored.attempt() && is_active(stored) && !is_active(in_folder)));
}

/// The runs whose folders have trials that the catalog lacks.
Result<std::set<std::string>> runs_lacking_trials(Catalog& catalog, const Path& store) {
  std::set<std::string> found;
  for (const std::string& id : TRY(catalog.ids())) {
    std::set<std::uint64_t> stored;
    pb::ListTrials request;
    request.set_run(id);
    TRY(for_each_trial([&](const pb::ListTrials& next) { return catalog.list_trials(next); },
                       request, [&](const pb::TrialRecord& row) { stored.insert(row.index()); }));
    request.clear_after();
    std::ignore = for_each_trial(
        [&](const pb::ListTrials& next) -> Result<pb::TrialPage> {
          return read_trials(TRY(run_folder(store, id)), next);
        },
        request,
        [&](const pb::TrialRecord& row) {
          if (!stored.contains(row.index())) {
            found.insert(id);
          }
        });
  }
  return found;
}

Result<pb::Run> whole_record(Catalog& catalog, const std::string& id) {
  pb::ListRuns question;
  question.set_run(id);
  return TRY(catalog.list(question)).runs(0);
}

}  // namespace

Result<StoreFolder> StoreFolder::open(const Path& folder, std::string_view advice) {
  const Path root = std::filesystem::absolute(folder).lexically_normal();
  TRY(make_folders(root));
  Fd lock = TRY(lock_folder(root, advice));
  protect_store(root);
  StoreFolder opened(root, std::move(lock),
                     TRY(Catalog::open(root / "state.db", [&] { protect_old_files(root); })));
  if (const Result<> restored = opened.restore({}); !TRY(opened.repair())) {
    TRY(restored);
  }
  return opened;
}

bool StoreFolder::has_lost_its_lock() const { return inode_of(path_ / "lock") != lock_inode_; }

Result<bool> StoreFolder::repair() {
  // Whoever deletes or moves the whole folder does not want it back.
  if ((catalog_.damage() == Catalog::Damage::none && !catalog_.is_gone() && !has_lost_its_lock() &&
       last_repair_) ||
      !path_exists(path_)) {
    return false;
  }
  if (Clock::now() >= next_repair_) {
    const Result<> before = std::exchange(last_repair_, mend());
    next_repair_ = last_repair_ ? Instant() : Clock::now() + between_failed_repairs;
    if (!last_repair_ && (before || before.error().message != last_repair_.error().message)) {
      spdlog::error("cannot repair the state in {}: {}", path_.string(),
                    last_repair_.error().message);
    }
  }
  return last_repair_.map([] { return true; });
}

Result<> StoreFolder::mend() {
  // First, as another process may have taken the folder meanwhile.
  if (has_lost_its_lock()) {
    lock_ = TRY(lock_folder(path_, "the lock that this one held was deleted, so stop one of them"));
    lock_inode_ = inode_of(path_ / "lock");
  }
  const bool gone = catalog_.is_gone();
  if (gone || catalog_.damage() == Catalog::Damage::file) {
    TRY(catalog_.rebuild());
    spdlog::warn("{} {}, and has been written again", (path_ / "state.db").string(),
                 gone ? "was deleted or replaced while it was in use" : "was damaged");
  }
  if (catalog_.damage() == Catalog::Damage::none && last_repair_) {
    return {};
  }
  std::set<std::string> hit = TRY(catalog_.drop_damaged_records());
  hit.merge(TRY(runs_lacking_trials(catalog_, path_)));
  TRY(restore(std::move(hit)));
  return interrupt_the_unrecallable();
}

Result<> StoreFolder::restore(std::set<std::string> ids) {
  const std::set<std::string> known = TRY(catalog_.ids());
  for (const std::string& id : ids_of_folders(path_)) {
    if (!known.contains(id) && run_folder(path_, id).map(holds_a_run).value_or(false)) {
      ids.insert(id);
    }
  }
  if (ids.empty()) {
    return {};
  }
  std::vector<pb::Run> runs;
  for (const std::string& id : ids) {
    if (const Result<Path> folder = run_folder(path_, id)) {
      runs.push_back(record_from_folder(id, *folder));
    }
  }
  std::ranges::stable_sort(runs, {}, &pb::Run::submitted);
  std::array<std::vector<std::string>, 2> by_outcome;
  TRY(catalog_.transaction([&]() -> Result<> {
    for (const pb::Run& run : runs) {
      TRY(catalog_.put(run));
      TRY(restore_rows(catalog_, run));
      if (run.status() != pb::Run::INTERRUPTED || run.cannot_resume()) {
        TRY(catalog_.set_pending(run.id(), nullptr));
      }
      by_outcome.at(run.cannot_resume() ? 1 : 0).push_back(run.id());
    }
    return {};
  }));
  for (const bool in_part : {false, true}) {
    if (const std::vector<std::string>& some = by_outcome.at(in_part ? 1 : 0); !some.empty()) {
      spdlog::warn("{} had lost or damaged the record of {}; {}", (path_ / "state.db").string(),
                   some_runs(some),
                   in_part ? "each is listed with what its folder holds, but cannot be resumed"
                           : "each has been restored from its folder");
    }
  }
  return {};
}

/// A standing coordinator needs a run's request in order to take it up.
Result<> StoreFolder::interrupt_the_unrecallable() {
  const std::set<std::string> pending = TRY(catalog_.pending_ids());
  std::vector<std::string> ids;
  TRY(for_each_run([this](const pb::ListRuns& request) { return catalog_.list(request); },
                   [&](const pb::Run& run) {
                     if (is_active(run) && !is_embedded(run.spec()) &&
                         !pending.contains(run.id())) {
                       ids.push_back(run.id());
                     }
                   }));
  for (const std::string& id : ids) {
    pb::Run run = TRY(whole_record(catalog_, id));
    run.set_status(pb::Run::INTERRUPTED);
    run.set_error(fmt::format("its stored submission is damaged{}", resume_by_hand));
    TRY(catalog_.transaction([&] { return catalog_.put(run); }));
    spdlog::warn("{} is interrupted, as {}", id, run.error());
  }
  return {};
}

Result<> StoreFolder::check_all() {
  catalog_.check();
  TRY(repair());
  std::set<std::string> behind;
  std::vector<std::string> unpublished;
  std::vector<std::string> without_folder;
  TRY(for_each_run([this](const pb::ListRuns& request) { return catalog_.list(request); },
                   [&](const pb::Run& run) {
                     const Path folder = run_folder(path_, run.id()).value_or("");
                     const Result<pb::Run> summary = read_record_file(folder / "summary");
                     if (!path_exists(folder)) {
                       without_folder.push_back(run.id());
                     } else if (!summary) {
                       unpublished.push_back(run.id());
                     } else if (is_ahead(*summary, run)) {
                       behind.insert(run.id());
                     }
                   }));
  if (!without_folder.empty()) {
    spdlog::warn(
        "{} has lost the folder of {}, with its logs and results; `troupe rm` takes a run "
        "off the list",
        path_.string(), some_runs(without_folder));
  }
  // A standing coordinator of release 0.1.0 kept no copies.
  for (const std::string& id : unpublished) {
    std::ignore = publish_run(
        TRY(run_folder(path_, id)), TRY(whole_record(catalog_, id)),
        [this](const pb::ListTrials& request) { return catalog_.list_trials(request); });
  }
  return restore(std::move(behind));
}

}  // namespace troupe
