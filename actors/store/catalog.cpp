#include "actors/store/catalog.hpp"

#include <fcntl.h>

#include <algorithm>

#include "actors/base/text.hpp"
#include "actors/store/resumption.hpp"

namespace troupe {
namespace {

/// Covers the database, the checkpoints and the folders' layout. Format 2 adds the table `removed`,
/// and keeps secrets from other users.
constexpr std::int64_t format_version = 2;
constexpr std::int64_t runs_per_page = 200;
constexpr std::size_t bytes_per_page = std::size_t{2} << 20;
/// In the table of trials, the place of a run's AssignedNodes.
constexpr std::int64_t roll_index = -1;

constexpr const char* schema = R"(
  CREATE TABLE IF NOT EXISTS runs (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    series TEXT NOT NULL,
    record BLOB NOT NULL);
  CREATE INDEX IF NOT EXISTS runs_by_series ON runs (series);
  CREATE TABLE IF NOT EXISTS metrics (
    run INTEGER NOT NULL REFERENCES runs,
    generation INTEGER NOT NULL,
    reward_mean REAL,
    reward_min REAL,
    reward_max REAL,
    failed INTEGER NOT NULL,
    PRIMARY KEY (run, generation)) WITHOUT ROWID;
  CREATE TABLE IF NOT EXISTS validations (
    run INTEGER NOT NULL REFERENCES runs,
    generations INTEGER NOT NULL,
    reward REAL,
    PRIMARY KEY (run, generations)) WITHOUT ROWID;
  CREATE TABLE IF NOT EXISTS units (
    run INTEGER NOT NULL REFERENCES runs,
    unit INTEGER NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (run, unit)) WITHOUT ROWID;
  CREATE TABLE IF NOT EXISTS pending (run INTEGER PRIMARY KEY REFERENCES runs, request BLOB NOT NULL);
  CREATE TABLE IF NOT EXISTS drained (node TEXT PRIMARY KEY);
  CREATE TABLE IF NOT EXISTS removed (series TEXT PRIMARY KEY, version INTEGER NOT NULL);
)";

std::int64_t whole(std::uint64_t number) { return static_cast<std::int64_t>(number); }

}  // namespace

Result<Catalog> Catalog::open(const Path& file, const std::function<void()>& migrate_folder) {
  // It holds the environments of runs, which may hold secrets.
  TRY(open_file(file, O_RDWR | O_CREAT, 0600));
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
  TRY(database.run_script(
      "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON"));
  if (version > 0 && version < format_version) {
    migrate_folder();
    // Free pages may hold the environments of ended runs. This needs room, which a full disk lacks.
    std::ignore = database.run_script("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)");
  }
  TRY(database.transaction([&] {
    return database.run_script(
        schema +
        (version < format_version ? fmt::format("PRAGMA user_version = {}", format_version) : ""));
  }));
  return Catalog(file, std::move(database));
}

template <class Message, class Take>
Result<> Catalog::read(std::string_view sql, std::initializer_list<Database::Value> values,
                       const Take& take) {
  bool sound = true;
  TRY(database_.run(sql, values, [&](const Database::Row& row) {
    Message message;
    sound = sound && message.ParseFromString(row.bytes(0));
    take(std::move(message), row.integer(1));
  }));
  return sound ? Result<>() : fail("a record in {} is damaged", file_.string());
}

Result<> Catalog::put(const pb::Run& run) {
  return database_.run(
      "INSERT INTO runs (id, series, record) VALUES (?, ?, ?) "
      "ON CONFLICT (id) DO UPDATE SET record = excluded.record",
      {run.id(), series_of(run.spec()), Database::Blob{run.SerializeAsString()}});
}

Result<std::optional<pb::Run>> Catalog::latest_of(const std::string& series) {
  std::optional<pb::Run> latest;
  TRY(read<pb::Run>("SELECT record, key FROM runs WHERE series = ? ORDER BY key DESC LIMIT 1",
                    {series}, [&](pb::Run run, std::int64_t) { latest = std::move(run); }));
  return latest;
}

Result<pb::RunList> Catalog::list(const pb::ListRuns& request) {
  pb::RunList list;
  if (request.run().empty()) {
    std::size_t bytes = 0;
    TRY(read<pb::Run>(
        "SELECT record, key FROM runs WHERE ?1 = 0 OR key < ?1 ORDER BY key DESC LIMIT ?2",
        {request.from(), runs_per_page}, [&](pb::Run run, std::int64_t key) {
          if (bytes < bytes_per_page) {
            bytes += run.ByteSizeLong();
            *list.add_runs() = std::move(run);
            list.set_next(key);
          }
        }));
    return list;
  }
  // The user's own run of that name comes before one that has no user.
  for (const std::string& name : {request.user() + "/" + request.run(), request.run()}) {
    TRY(read<pb::Run>(
        "SELECT record, key FROM runs WHERE id = ?1 OR series = ?1 ORDER BY key DESC LIMIT 1",
        {name}, [&](pb::Run run, std::int64_t) { *list.add_runs() = std::move(run); }));
    if (!list.runs().empty()) {
      return list;
    }
  }
  return bad_input("there is no run {}; `troupe status` lists them", quote(request.run()));
}

Result<> Catalog::remove(const std::string& id) {
  const std::int64_t key = TRY(key_of(id));
  const std::string series = series_of(id);
  TRY(database_.run("INSERT OR REPLACE INTO removed VALUES (?, ?)",
                    {series, whole(TRY(last_version_of(series)))}));
  for (const char* table : {"metrics", "validations", "units", "pending"}) {
    TRY(database_.run(fmt::format("DELETE FROM {} WHERE run = ?", table), {key}));
  }
  return database_.run("DELETE FROM runs WHERE key = ?", {key});
}

Result<std::uint32_t> Catalog::last_version_of(const std::string& series) {
  std::uint32_t version = TRY(latest_of(series)).value_or(pb::Run()).version();
  TRY(database_.run("SELECT version FROM removed WHERE series = ?", {series},
                    [&](const Database::Row& row) {
                      version = std::max(version, static_cast<std::uint32_t>(row.integer(0)));
                    }));
  return version;
}

Result<std::int64_t> Catalog::key_of(const std::string& id) {
  std::optional<std::int64_t> key;
  TRY(database_.run("SELECT key FROM runs WHERE id = ?", {id},
                    [&](const Database::Row& row) { key = row.integer(0); }));
  return key ? Result<std::int64_t>(*key) : fail("there is no run {}", quote(id));
}

Result<> Catalog::put_metrics(const pb::SaveProgress& progress) {
  const std::int64_t key = TRY(key_of(progress.run()));
  for (const pb::GenerationMetrics& row : progress.metrics()) {
    const auto reward = [&](double value) {
      return row.has_reward_mean() ? Database::Value(value) : nullptr;
    };
    TRY(database_.run("INSERT OR REPLACE INTO metrics VALUES (?, ?, ?, ?, ?, ?)",
                      {key, whole(row.generation()), reward(row.reward_mean()),
                       reward(row.reward_min()), reward(row.reward_max()), whole(row.failed())}));
  }
  for (const pb::Mark& row : progress.validations()) {
    TRY(database_.run("INSERT OR REPLACE INTO validations VALUES (?, ?, ?)",
                      {key, whole(row.generations()),
                       row.has_reward() ? Database::Value(row.reward()) : nullptr}));
  }
  return {};
}

Result<> Catalog::trim_metrics(const std::string& id, std::uint64_t generations) {
  const std::int64_t key = TRY(key_of(id));
  TRY(database_.run("DELETE FROM validations WHERE run = ? AND generations > ?",
                    {key, whole(generations)}));
  return database_.run("DELETE FROM metrics WHERE run = ? AND generation >= ?",
                       {key, whole(generations)});
}

Result<> Catalog::put_trials(const std::string& id, const pb::SaveTrials::Changes& changes) {
  const std::int64_t key = TRY(key_of(id));
  const auto put_row = [&](std::int64_t index, const google::protobuf::Message& record) {
    return database_.run("INSERT OR REPLACE INTO units VALUES (?, ?, ?)",
                         {key, index, Database::Blob{record.SerializeAsString()}});
  };
  for (const pb::TrialRecord& record : changes.records()) {
    TRY(put_row(whole(record.index()), record));
  }
  return changes.has_assigned_nodes() ? put_row(roll_index, changes.assigned_nodes()) : Result<>();
}

Result<> Catalog::read_trials(const std::string& id, pb::OpenedRun& opened) {
  const std::int64_t key = TRY(key_of(id));
  TRY(read<pb::AssignedNodes>("SELECT record, unit FROM units WHERE run = ? AND unit = ?",
                              {key, roll_index},
                              [&](pb::AssignedNodes assigned_nodes, std::int64_t) {
                                *opened.mutable_assigned_nodes() = std::move(assigned_nodes);
                              }));
  return read<pb::TrialRecord>(
      "SELECT record, unit FROM units WHERE run = ? AND unit >= 0", {key},
      [&](pb::TrialRecord record, std::int64_t) { *opened.add_records() = std::move(record); });
}

Result<> Catalog::set_pending(const std::string& id, const pb::OpenRun* request) {
  const std::int64_t key = TRY(key_of(id));
  return request == nullptr ? database_.run("DELETE FROM pending WHERE run = ?", {key})
                            : database_.run("INSERT OR REPLACE INTO pending VALUES (?, ?)",
                                            {key, Database::Blob{request->SerializeAsString()}});
}

Result<> Catalog::erase_deleted() {
  // secure_delete has zeroed them in the newest pages, but the log still has the earlier pages.
  return database_.run_script("PRAGMA wal_checkpoint(TRUNCATE)");
}

Result<> Catalog::set_drained(const pb::Drain& drain) {
  return database_.run(drain.undo() ? "DELETE FROM drained WHERE node = ?"
                                    : "INSERT OR IGNORE INTO drained VALUES (?)",
                       {drain.node()});
}

Result<pb::Recalled> Catalog::recall() {
  pb::Recalled recalled;
  TRY(read<pb::OpenRun>(
      "SELECT request, run FROM pending ORDER BY run", {},
      [&](pb::OpenRun request, std::int64_t) { *recalled.add_runs() = std::move(request); }));
  TRY(database_.run("SELECT node FROM drained", {},
                    [&](const Database::Row& row) { recalled.add_drained(row.bytes(0)); }));
  return recalled;
}

}  // namespace troupe
