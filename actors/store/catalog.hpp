#pragma once

#include <SQLiteCpp/Database.h>

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "actors/base/files.hpp"
#include "messages/wire.pb.h"

namespace troupe {

/// The store's tables. Callers make the transactions.
class Catalog {
public:
  /// The worst that calls have come upon.
  enum class Damage : std::uint8_t { none, records, file };

  /// If it has an earlier format, `migrate_folder` first brings the files
  /// around it up to date. It is called again should the process die before the tables follow.
  /// A file that is too damaged to open is set aside, and an empty one takes its place.
  static Result<Catalog> open(const Path& file, const std::function<void()>& migrate_folder);

  /// Commits if `body` succeeds, and rolls back otherwise.
  Result<> transaction(const std::function<Result<>()>& body);

  Result<> put(const pb::Run& run);
  Result<std::optional<pb::Run>> latest_of(const std::string& series);
  Result<pb::RunList> list(const pb::ListRuns& request);
  /// Deletes the run, with its metrics and trials.
  Result<> remove(const std::string& id);
  /// The highest version that the series has ever had, even if that run was removed; or 0.
  Result<std::uint32_t> last_version_of(const std::string& series);
  Result<std::int64_t> key_of(const std::string& id);

  Result<> put_metrics(const pb::SaveProgress& progress);
  /// Deletes the metrics from after the checkpoint, which will be computed again.
  Result<> trim_metrics(const std::string& id, std::uint64_t generations);

  Result<> put_trials(const std::string& id, const pb::SaveTrials::Changes& changes);
  Result<pb::TrialPage> list_trials(const pb::ListTrials& request);
  /// Fills in the run's assigned nodes, and the job of `run_best`.
  Result<> read_job(const std::string& id, pb::OpenedRun& opened);

  /// Keeps the request with which a restarted coordinator resumes the run. Null deletes it.
  Result<> set_pending(const std::string& id, const pb::OpenRun* request);
  /// The ids of the runs that have such a request.
  Result<std::set<std::string>> pending_ids();
  /// Keeps the first order to stop a run, for as long as the run has that request.
  Result<> put_stop(const pb::StopRun& stop);
  Result<> read_stop(const std::string& id, pb::OpenedRun& opened);
  /// Leaves no trace on disk of the rows that have been deleted, and gives their space back. Not
  /// within a transaction.
  Result<> erase_deleted();
  Result<> set_drained(const pb::Drain& drain);
  Result<pb::Recalled> recall();

  // ---- Damage. None of these may be called within a transaction.

  Result<std::set<std::string>> ids();
  [[nodiscard]] Damage damage() const { return damage_; }
  /// Looks for damage in the whole file, and in all records but those of trials.
  void check();
  /// Whether the file or its log has been deleted or replaced since it was opened.
  [[nodiscard]] bool is_gone() const;
  /// Copies all rows that can be read to a new file, and goes on with that. A damaged file, or
  /// another that has taken this one's name, is set aside.
  Result<> rebuild();
  /// Deletes the rows that do not parse, apart from runs' own records. Returns the ids of the runs
  /// that have lost their record or some trials.
  Result<std::set<std::string>> drop_damaged_records();

private:
  Result<std::optional<std::int64_t>> find_key(const std::string& id);
  using OnRow = std::function<void(const SQLite::Statement&)>;

  explicit Catalog(SQLite::Database database) : database_(std::move(database)) {}

  static Result<Catalog> open_as_it_is(const Path& file,
                                       const std::function<void()>& migrate_folder, Damage& damage);

  /// Makes the tables, or brings those of release 0.1.0 up to date.
  Result<> upgrade_tables(std::int64_t version);

  /// Runs one statement with `values` for its parameters, which may be messages too.
  template <class... Values>
  Result<> query(const std::string& sql, const OnRow& on_row, const Values&... values);
  template <class... Values>
  Result<> execute(const std::string& sql, const Values&... values);
  /// Gives `take` each row's first column as a message, and its second as a number.
  template <class Message, class Take, class... Values>
  Result<> read(const std::string& sql, const Take& take, const Values&... values);
  /// The keys, from the second column, of the rows whose first column does not parse.
  template <class Message, class... Values>
  Result<std::vector<std::int64_t>> unreadable(const std::string& sql, const Values&... values);
  Result<> drop_damaged_rows(std::set<std::string>& lost);
  [[nodiscard]] Path file() const { return database_.getFilename(); }

  SQLite::Database database_;
  std::map<std::string, SQLite::Statement> statements_;
  Damage damage_ = Damage::none;
  /// Of the file and of its log, as they were opened.
  std::array<std::uint64_t, 2> inodes_{};
};

}  // namespace troupe
