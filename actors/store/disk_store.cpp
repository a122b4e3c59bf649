#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <optional>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/npy.hpp"
#include "actors/base/policy_file.hpp"
#include "actors/base/text.hpp"
#include "actors/store/admission.hpp"
#include "actors/store/checkpoints.hpp"
#include "actors/store/database.hpp"
#include "actors/store/run_store.hpp"

namespace troupe {
namespace {

/// Covers the database, the checkpoints and the folders' layout.
constexpr std::int64_t format_version = 1;
constexpr off_t max_output_size = off_t{256} << 20;

constexpr const char* schema = R"(
  CREATE TABLE runs (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    series TEXT NOT NULL,
    record BLOB NOT NULL);
  CREATE INDEX runs_by_series ON runs (series);
  CREATE TABLE metrics (
    run INTEGER NOT NULL REFERENCES runs,
    generation INTEGER NOT NULL,
    reward_mean REAL,
    reward_min REAL,
    reward_max REAL,
    failed INTEGER NOT NULL,
    PRIMARY KEY (run, generation)) WITHOUT ROWID;
  CREATE TABLE validations (
    run INTEGER NOT NULL REFERENCES runs,
    generations INTEGER NOT NULL,
    reward REAL,
    PRIMARY KEY (run, generations)) WITHOUT ROWID;
)";

/// The kernel drops the lock however its holder dies, so a stale file is harmless.
Result<Fd> lock_folder(const Path& folder) {
  const Path file = folder / "lock";
  Fd lock = TRY(open_file(file, O_RDWR | O_CREAT));
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) {
      return system_failure(fmt::format("cannot lock {}", file.string()));
    }
    const std::string holder(trim(read_file(file, 1024).value_or("")));
    return bad_input("{} is in use by {}; wait for it to end, or choose another --dir",
                     folder.string(), holder.empty() ? "another process" : holder);
  }
  std::ignore = ::ftruncate(lock.get(), 0);
  write_all(lock.get(), fmt::format("process {} on {}\n", ::getpid(), host_name()));
  return lock;
}

Result<Database> open_database(const Path& file) {
  Database database = TRY(Database::open(file));
  // Exclusive before WAL, so that SQLite needs no shared memory, which NFS cannot give.
  TRY(database.run_script("PRAGMA locking_mode = EXCLUSIVE"));
  std::int64_t version = 0;
  TRY(database.run("PRAGMA user_version", {},
                   [&](const Database::Row& row) { version = row.integer(0); }));
  if (version > format_version) {
    return bad_input("{} has format {}, from a later Troupe; this one reads up to format {}",
                     file.string(), version, format_version);
  }
  TRY(database.run_script("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL"));
  if (version == 0) {
    TRY(database.transaction([&] {
      return database.run_script(
          fmt::format("{} PRAGMA user_version = {}", schema, format_version));
    }));
  }
  return database;
}

Result<> append_output(const Path& file, std::string_view text) {
  const Fd log = TRY(open_file(file, O_WRONLY | O_CREAT | O_APPEND));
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

/// What was measured against another objective or corpus does not compare with what will be.
void forget_scores(pb::Checkpoint& checkpoint, const pb::Checkpoint& start) {
  *checkpoint.mutable_corpus() = start.corpus();
  checkpoint.clear_best();
  checkpoint.mutable_totals()->clear_best();
  checkpoint.mutable_totals()->clear_gain();
  checkpoint.mutable_totals()->clear_validation();
}

class DiskStore final : public RunStore {
public:
  DiskStore(Path folder, Fd lock, Database database, const Registry& registry)
      : folder_(std::move(folder)),
        lock_(std::move(lock)),
        database_(std::move(database)),
        registry_(registry) {}

  Result<pb::OpenedRun> open(const pb::OpenRun& request) override {
    const pb::Submit& submit = request.submit();
    const std::optional<pb::Run> latest = TRY(latest_of(series_of(submit.spec())));
    pb::OpenedRun opened;
    pb::Admission& admission = *opened.mutable_admission();
    pb::Run& run = *admission.mutable_run();
    if (latest && latest->id() == submit.rejoin() && latest->status() != pb::Run::RUNNING &&
        latest->status() != pb::Run::INTERRUPTED) {
      admission.set_kind(pb::Admission::ALREADY_ENDED);
      run = *latest;
      return opened;
    }

    if (latest && !needs_new_version(*latest, submit, registry_)) {
      run = *latest;
      TRY(recover(request, opened));
    } else {
      run.set_version(latest ? latest->version() + 1 : 1);
      run.set_id(fmt::format("{}@{}", series_of(submit.spec()), run.version()));
    }
    if (admission.kind() == pb::Admission::STARTED) {
      *opened.mutable_checkpoint() = request.start();
      TRY(begin_afresh(run));
    }
    *run.mutable_spec() = submit.spec();
    run.set_attempt(run.attempt() + 1);
    run.set_status(pb::Run::RUNNING);
    run.clear_error();
    run.clear_train();
    run.clear_actor_result();
    *run.mutable_train()->mutable_totals() = opened.checkpoint().totals();
    TRY(database_.transaction([&]() -> Result<> {
      TRY(put(run));
      // Generations after the checkpoint will be computed again.
      const std::int64_t key = TRY(key_of(run.id()));
      const auto generations = static_cast<std::int64_t>(run.train().totals().generations());
      TRY(database_.run("DELETE FROM validations WHERE run = ? AND generations > ?",
                        {key, generations}));
      return database_.run("DELETE FROM metrics WHERE run = ? AND generation >= ?",
                           {key, generations});
    }));
    return opened;
  }

  Result<pb::Saved> save(const pb::SaveProgress& progress) override {
    const std::int64_t key = TRY(key_of(progress.run()));
    const Path folder = folder_of(progress.run());
    // Metrics first: a resumed run can trim extra ones, but could not fill a gap.
    if (!progress.metrics().empty() || !progress.validations().empty()) {
      TRY(database_.transaction([&] { return put_metrics(key, progress); }));
    }
    if (progress.has_checkpoint()) {
      TRY(write_checkpoint(folder, progress.checkpoint()));
    }
    if (!progress.output().empty()) {
      TRY(append_output(folder / "output.log", progress.output()));
    }
    return progress.export_parameters() ? export_policies(progress.run(), progress.checkpoint())
                                        : pb::Saved();
  }

  Result<> close(const pb::Run& run) override { return put(run); }

  Result<pb::Chunk> read_parameters(const pb::Fetch& request, std::size_t size) override {
    const bool best = request.blob().ends_with(best_blob_suffix);
    const std::string id =
        request.blob().substr(0, request.blob().size() - (best ? best_blob_suffix.size() : 0));
    TRY(key_of(id));
    const Path file = best ? best_of(id) : parameters_of(id);
    pb::Chunk chunk;
    chunk.set_data(TRY(read_range(file, request.offset(), size)));
    chunk.set_total_size(std::filesystem::file_size(file));
    return chunk;
  }

private:
  /// Users' folders sit under `runs`, where they cannot collide with the store's own files.
  [[nodiscard]] Path folder_of(const std::string& id) const {
    return id.find('/') == std::string::npos ? folder_ / id : folder_ / "runs" / id;
  }

  [[nodiscard]] Path parameters_of(const std::string& id) const {
    return folder_of(id) / "parameters.npy";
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

  /// Takes up the run's checkpoint, unless it holds no progress.
  Result<> recover(const pb::OpenRun& request, pb::OpenedRun& opened) {
    const pb::Submit& submit = request.submit();
    pb::Admission& admission = *opened.mutable_admission();
    const pb::Run& run = admission.run();
    auto [checkpoint, warning] = TRY(load_checkpoint(folder_of(run.id())));
    if (!checkpoint && run.train().totals().generations() > 0) {
      warning = fmt::format("the checkpoints of {} are gone, so it starts over", run.id());
    }
    if (!warning.empty()) {
      admission.add_warnings(warning);
    }
    // Generations in which everything failed are not progress.
    // Baselines alone are worth keeping, but not worth refusing a change for.
    const bool has_baselines = checkpoint && !checkpoint->corpus().items().empty() &&
                               run.status() != pb::Run::FAILED &&
                               list_changes(run.spec(), submit.spec(), registry_).empty();
    if (checkpoint &&
        (checkpoint->totals().has_reward() || checkpoint->has_driver_state() || has_baselines)) {
      TRY(check_resumable(run, submit, registry_));
      admission.set_kind(run.status() == pb::Run::SUCCEEDED ? pb::Admission::EXTENDED
                                                            : pb::Admission::RESUMED);
      if (checkpoint->yardstick() != submit.spec().yardstick()) {
        forget_scores(*checkpoint, request.start());
      }
      *opened.mutable_checkpoint() = std::move(*checkpoint);
    }
    return {};
  }

  Result<> begin_afresh(const pb::Run& run) {
    const Path folder = folder_of(run.id());
    if (run.attempt() == 0 && path_exists(parameters_of(run.id()))) {
      return bad_input(
          "{} holds results that {} does not list; move it away, or choose another --dir",
          folder.string(), (folder_ / "state.db").string());
    }
    TRY(make_folders(folder));
    remove_checkpoints(folder);
    return {};
  }

  Result<std::optional<pb::Run>> latest_of(const std::string& series) {
    std::optional<pb::Run> run;
    bool whole = true;
    TRY(database_.run(
        "SELECT record FROM runs WHERE series = ? ORDER BY key DESC LIMIT 1", {series},
        [&](const Database::Row& row) { whole = run.emplace().ParseFromString(row.bytes(0)); }));
    if (!whole) {
      return fail("the record of {} in {} is damaged", series, (folder_ / "state.db").string());
    }
    return run;
  }

  Result<std::int64_t> key_of(const std::string& id) {
    Result<std::int64_t> key = fail("there is no run {}", quote(id));
    TRY(database_.run("SELECT key FROM runs WHERE id = ?", {id},
                      [&](const Database::Row& row) { key = row.integer(0); }));
    return key;
  }

  Result<> put(const pb::Run& run) {
    return database_.run(
        "INSERT INTO runs (id, series, record) VALUES (?, ?, ?) "
        "ON CONFLICT (id) DO UPDATE SET record = excluded.record",
        {run.id(), series_of(run.spec()), Database::Blob{run.SerializeAsString()}});
  }

  Result<> put_metrics(std::int64_t key, const pb::SaveProgress& progress) {
    for (const pb::GenerationMetrics& row : progress.metrics()) {
      const auto reward = [&](double value) {
        return row.has_reward_mean() ? Database::Value(value) : nullptr;
      };
      TRY(database_.run(
          "INSERT OR REPLACE INTO metrics VALUES (?, ?, ?, ?, ?, ?)",
          {key, static_cast<std::int64_t>(row.generation()), reward(row.reward_mean()),
           reward(row.reward_min()), reward(row.reward_max()), std::int64_t{row.failed()}}));
    }
    for (const pb::Mark& row : progress.validations()) {
      TRY(database_.run("INSERT OR REPLACE INTO validations VALUES (?, ?, ?)",
                        {key, static_cast<std::int64_t>(row.generations()),
                         row.has_reward() ? Database::Value(row.reward()) : nullptr}));
    }
    return {};
  }

  Path folder_;
  Fd lock_;
  Database database_;
  const Registry& registry_;
};

}  // namespace

Result<std::unique_ptr<RunStore>> open_disk_store(const Path& folder, const Registry& registry) {
  const Path root = std::filesystem::absolute(folder).lexically_normal();
  TRY(make_folders(root));
  Fd lock = TRY(lock_folder(root));
  Database database = TRY(open_database(root / "state.db"));
  return std::make_unique<DiskStore>(root, std::move(lock), std::move(database), registry);
}

}  // namespace troupe
