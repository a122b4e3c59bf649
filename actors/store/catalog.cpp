#include "actors/store/catalog.hpp"

#include <SQLiteCpp/Transaction.h>
#include <fcntl.h>

#include <algorithm>

#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/trial_rows.hpp"
#include "actors/store/catalog_statements.hpp"
#include "actors/store/resumption.hpp"

namespace troupe {
namespace {

/// Covers the database, the checkpoints and the folders' layout. Format 2 adds the tables
/// `removed`, `briefs` and `stops`, takes trials out of the runs' records, and keeps secrets from
/// other users.
constexpr std::int64_t format_version = 2;
constexpr std::int64_t rows_per_page = 200;
constexpr std::size_t bytes_per_page = std::size_t{1} << 20;
/// Finds the latest run of a series. Keys would not do, as a run that is restored gets a new one.
constexpr const char* latest_key =
    "(SELECT key FROM runs WHERE id = ?1 OR series = ?1 ORDER BY length(id) DESC, id DESC LIMIT 1)";

// A trial gets a new `revision` whenever it is written, by which readers ask for what has changed.
constexpr const char* schema = R"(
  CREATE TABLE IF NOT EXISTS runs (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    series TEXT NOT NULL,
    record BLOB NOT NULL);
  CREATE INDEX IF NOT EXISTS runs_by_series ON runs (series);
  CREATE TABLE IF NOT EXISTS briefs (run INTEGER PRIMARY KEY REFERENCES runs, record BLOB NOT NULL);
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
  CREATE TABLE IF NOT EXISTS trials (
    revision INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL REFERENCES runs,
    trial INTEGER NOT NULL,
    record BLOB NOT NULL,
    UNIQUE (run, trial));
  CREATE INDEX IF NOT EXISTS trials_by_revision ON trials (run, revision);
  CREATE TABLE IF NOT EXISTS pending (run INTEGER PRIMARY KEY REFERENCES runs, request BLOB NOT NULL);
  CREATE TABLE IF NOT EXISTS stops (run INTEGER PRIMARY KEY REFERENCES runs, request BLOB NOT NULL);
  CREATE TABLE IF NOT EXISTS drained (node TEXT PRIMARY KEY);
  CREATE TABLE IF NOT EXISTS removed (series TEXT PRIMARY KEY, version INTEGER NOT NULL);
)";

}  // namespace

Result<Catalog> Catalog::open_as_it_is(const Path& file,
                                       const std::function<void()>& migrate_folder,
                                       Damage& damage) {
  // It holds the environments of runs, which may hold secrets.
  TRY(open_file(file, O_RDWR | O_CREAT, 0600));
  return using_file(file, damage, [&]() -> Result<Catalog> {
    SQLite::Database database(file.string(), SQLite::OPEN_READWRITE | SQLite::OPEN_NOMUTEX);
    // Exclusive before WAL, so that SQLite needs no shared memory, which NFS cannot give.
    database.exec("PRAGMA locking_mode = EXCLUSIVE");
    const std::int64_t version = database.execAndGet("PRAGMA user_version").getInt64();
    if (version > format_version) {
      return bad_input("{} has format {}, from a later Troupe; this one reads up to format {}",
                       file.string(), version, format_version);
    }
    if (version < format_version) {
      // This takes effect in a file that has no tables yet, or at the next VACUUM.
      database.exec("PRAGMA auto_vacuum = INCREMENTAL");
    }
    database.exec(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; "
        "PRAGMA journal_size_limit = 8388608");
    if (version > 0 && version < format_version) {
      migrate_folder();
      // Free pages may hold the environments of ended runs. This fails on a full disk, harmlessly.
      database.tryExec("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)");
    }
    Catalog catalog(std::move(database));
    const Result<> upgraded = catalog.transaction([&] { return catalog.upgrade_tables(version); });
    damage = catalog.damage_;
    TRY(upgraded);
    return catalog;
  });
}

Result<> Catalog::transaction(const std::function<Result<>()>& body) {
  return using_file(file(), damage_, [&]() -> Result<> {
    SQLite::Transaction open(database_, SQLite::TransactionBehavior::IMMEDIATE);
    TRY(without_throwing(body));
    open.commit();
    return {};
  });
}

Result<> Catalog::upgrade_tables(std::int64_t version) {
  database_.exec(schema);
  if (version < format_version) {
    database_.exec(fmt::format("PRAGMA user_version = {}", format_version));
  }
  if (!database_.tableExists("units")) {
    return {};
  }
  // Format 1 kept the job of `run_best` as trial 1000000.
  database_.exec(
      fmt::format("INSERT INTO trials (run, trial, record) "
                  "SELECT run, CASE unit WHEN 1000000 THEN {} ELSE unit END, record FROM units; "
                  "DROP TABLE units",
                  best_row));
  for (const std::string& id : TRY(ids())) {
    pb::Run run;
    // A damaged record is left for `drop_damaged_records`.
    if (read<pb::Run>(
            "SELECT record, key FROM runs WHERE id = ?",
            [&](pb::Run stored, std::int64_t) { run = std::move(stored); }, id)) {
      drop_old_trials(run);
      TRY(put(run));
    }
  }
  return {};
}

Result<> Catalog::put(const pb::Run& run) {
  TRY(
      execute("INSERT INTO runs (id, series, record) VALUES (?, ?, ?) "
              "ON CONFLICT (id) DO UPDATE SET record = excluded.record",
              run.id(), series_of(run.spec()), run));
  return execute("INSERT OR REPLACE INTO briefs VALUES (?, ?)", TRY(key_of(run.id())),
                 brief_of(run));
}

Result<std::optional<pb::Run>> Catalog::latest_of(const std::string& series) {
  std::optional<pb::Run> latest;
  TRY(read<pb::Run>(
      fmt::format("SELECT record, key FROM runs WHERE key = {}", latest_key),
      [&](pb::Run run, std::int64_t) { latest = std::move(run); }, series));
  return latest;
}

Result<pb::RunList> Catalog::list(const pb::ListRuns& request) {
  pb::RunList list;
  if (request.run().empty()) {
    std::size_t bytes = 0;
    TRY(read<pb::Run>(
        "SELECT record, run FROM briefs WHERE ?1 = 0 OR run < ?1 ORDER BY run DESC LIMIT ?2",
        [&](pb::Run run, std::int64_t key) {
          if (bytes < bytes_per_page) {
            bytes += run.ByteSizeLong();
            *list.add_runs() = std::move(run);
            list.set_next(key);
          }
        },
        request.from(), rows_per_page));
    return list;
  }
  // The user's own run of that name comes before one that has no user.
  for (const std::string& name : {request.user() + "/" + request.run(), request.run()}) {
    TRY(read<pb::Run>(
        fmt::format("SELECT record, 0 FROM {} WHERE rowid = {}",
                    request.brief() ? "briefs" : "runs", latest_key),
        [&](pb::Run run, std::int64_t) { *list.add_runs() = std::move(run); }, name));
    if (!list.runs().empty()) {
      return list;
    }
  }
  return bad_input("there is no run {}; `troupe status` lists them", quote(request.run()));
}

Result<> Catalog::remove(const std::string& id) {
  const std::int64_t key = TRY(key_of(id));
  const std::string series = series_of(id);
  TRY(execute("INSERT OR REPLACE INTO removed VALUES (?, ?)", series,
              TRY(last_version_of(series))));
  for (const char* table : tables_of_runs) {
    TRY(execute(fmt::format("DELETE FROM {} WHERE run = ?", table), key));
  }
  return execute("DELETE FROM runs WHERE key = ?", key);
}

Result<std::uint32_t> Catalog::last_version_of(const std::string& series) {
  std::uint32_t version = TRY(latest_of(series)).value_or(pb::Run()).version();
  TRY(query(
      "SELECT version FROM removed WHERE series = ?",
      [&](const SQLite::Statement& row) {
        version = std::max(version, row.getColumn(0).getUInt());
      },
      series));
  return version;
}

Result<std::optional<std::int64_t>> Catalog::find_key(const std::string& id) {
  std::optional<std::int64_t> key;
  TRY(query(
      "SELECT key FROM runs WHERE id = ?",
      [&](const SQLite::Statement& row) { key = row.getColumn(0).getInt64(); }, id));
  return key;
}

Result<std::int64_t> Catalog::key_of(const std::string& id) {
  const std::optional<std::int64_t> key = TRY(find_key(id));
  return key ? Result<std::int64_t>(*key) : fail("there is no run {}", quote(id));
}

Result<> Catalog::put_metrics(const pb::SaveProgress& progress) {
  const std::int64_t key = TRY(key_of(progress.main().run()));
  for (const pb::GenerationMetrics& row : progress.metrics()) {
    const auto reward = [&](double value) {
      return row.has_reward_mean() ? std::optional(value) : std::nullopt;
    };
    TRY(execute("INSERT OR REPLACE INTO metrics VALUES (?, ?, ?, ?, ?, ?)", key, row.generation(),
                reward(row.reward_mean()), reward(row.reward_min()), reward(row.reward_max()),
                row.failed()));
  }
  for (const pb::Mark& row : progress.validations()) {
    TRY(execute("INSERT OR REPLACE INTO validations VALUES (?, ?, ?)", key, row.generations(),
                row.has_reward() ? std::optional(row.reward()) : std::nullopt));
  }
  return {};
}

Result<> Catalog::trim_metrics(const std::string& id, std::uint64_t generations) {
  const std::int64_t key = TRY(key_of(id));
  TRY(execute("DELETE FROM validations WHERE run = ? AND generations > ?", key, generations));
  return execute("DELETE FROM metrics WHERE run = ? AND generation >= ?", key, generations);
}

Result<> Catalog::put_trials(const std::string& id, const pb::SaveTrials::Changes& changes) {
  // A run may fail and be removed while a full disk holds up its last rows. Those share a
  // transaction with every other run's, which must not fail for their sake.
  const std::optional<std::int64_t> key = TRY(find_key(id));
  if (!key) {
    return {};
  }
  const auto put_row = [&](std::int64_t index, const google::protobuf::Message& record) {
    return execute("INSERT OR REPLACE INTO trials (run, trial, record) VALUES (?, ?, ?)", *key,
                   index, record);
  };
  for (const pb::TrialRecord& record : changes.records()) {
    TRY(put_row(static_cast<std::int64_t>(record.index()), record));
  }
  if (changes.has_best()) {
    TRY(put_row(best_row, changes.best()));
  }
  return changes.has_assigned_nodes() ? put_row(assigned_nodes_row, changes.assigned_nodes())
                                      : Result<>();
}

Result<pb::TrialPage> Catalog::list_trials(const pb::ListTrials& request) {
  pb::TrialPage page;
  *page.mutable_next() = request.after();
  std::size_t bytes = 0;
  TRY(read<pb::TrialRecord>(
      "SELECT record, revision FROM trials INDEXED BY trials_by_revision "
      "WHERE run = ? AND revision > ? AND trial >= 0 ORDER BY revision LIMIT ?",
      [&](pb::TrialRecord record, std::int64_t revision) {
        if (bytes < bytes_per_page) {
          bytes += record.ByteSizeLong();
          *page.add_records() = request.whole() ? std::move(record) : summary_of(record);
          page.mutable_next()->set_position(revision);
        }
      },
      TRY(key_of(request.run())), request.after().position(), rows_per_page));
  page.set_more(bytes >= bytes_per_page || page.records_size() == rows_per_page);
  return page;
}

Result<> Catalog::read_job(const std::string& id, pb::OpenedRun& opened) {
  const std::int64_t key = TRY(key_of(id));
  const std::string one_row = "SELECT record, trial FROM trials WHERE run = ? AND trial = ?";
  TRY(read<pb::AssignedNodes>(
      one_row,
      [&](pb::AssignedNodes nodes, std::int64_t) {
        *opened.mutable_assigned_nodes() = std::move(nodes);
      },
      key, assigned_nodes_row));
  return read<pb::TrialRecord>(
      one_row,
      [&](pb::TrialRecord best, std::int64_t) { *opened.mutable_best() = std::move(best); }, key,
      best_row);
}

Result<> Catalog::set_pending(const std::string& id, const pb::OpenRun* request) {
  const std::int64_t key = TRY(key_of(id));
  TRY(execute("DELETE FROM stops WHERE run = ?", key));
  return request == nullptr
             ? execute("DELETE FROM pending WHERE run = ?", key)
             : execute("INSERT OR REPLACE INTO pending VALUES (?, ?)", key, *request);
}

Result<std::set<std::string>> Catalog::ids() {
  std::set<std::string> all;
  TRY(query("SELECT id FROM runs",
            [&](const SQLite::Statement& row) { all.insert(row.getColumn(0).getString()); }));
  return all;
}

Result<std::set<std::string>> Catalog::pending_ids() {
  std::set<std::string> pending;
  TRY(query("SELECT id FROM pending JOIN runs ON key = run",
            [&](const SQLite::Statement& row) { pending.insert(row.getColumn(0).getString()); }));
  return pending;
}

Result<> Catalog::put_stop(const pb::StopRun& stop) {
  return execute("INSERT OR IGNORE INTO stops SELECT run, ?2 FROM pending WHERE run = ?1",
                 TRY(key_of(stop.run())), stop);
}

Result<> Catalog::read_stop(const std::string& id, pb::OpenedRun& opened) {
  return query(
      "SELECT request FROM stops WHERE run = ?",
      [&](const SQLite::Statement& row) {
        // Even a damaged row shows that somebody wanted the run stopped.
        if (pb::StopRun& stop = *opened.mutable_stop();
            !parse_record(row.getColumn(0), stop) || stop.status() != pb::Run::FAILED) {
          stop.Clear();
          stop.set_status(pb::Run::CANCELLED);
        }
      },
      TRY(key_of(id)));
}

Result<> Catalog::erase_deleted() {
  // This needs room for its log. Without it, the free pages are at least used again.
  database_.tryExec("PRAGMA incremental_vacuum");
  // secure_delete has zeroed them in the newest pages, but the log still has the earlier pages.
  return execute("PRAGMA wal_checkpoint(TRUNCATE)");
}

Result<> Catalog::set_drained(const pb::Drain& drain) {
  return execute(drain.undo() ? "DELETE FROM drained WHERE node = ?"
                              : "INSERT OR IGNORE INTO drained VALUES (?)",
                 drain.node());
}

Result<pb::Recalled> Catalog::recall() {
  pb::Recalled recalled;
  TRY(read<pb::OpenRun>(
      "SELECT request, run FROM pending ORDER BY run",
      [&](pb::OpenRun request, std::int64_t) { *recalled.add_runs() = std::move(request); }));
  TRY(query("SELECT node FROM drained", [&](const SQLite::Statement& row) {
    recalled.add_drained(row.getColumn(0).getString());
  }));
  return recalled;
}

}  // namespace troupe
