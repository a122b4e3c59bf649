// The part of the catalog that finds damage, and keeps what is left.

#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>

#include "actors/store/catalog_statements.hpp"
#include "actors/store/files/file_versions.hpp"
#include "actors/store/run_folders.hpp"

namespace troupe {
namespace {

Path log_of(const Path& database) { return database.string() + "-wal"; }

std::array<std::uint64_t, 2> inodes_of(const Path& database) {
  return {inode_of(database), inode_of(log_of(database))};
}

/// Somebody may yet get more out of it, so it is not deleted.
Result<> set_database_aside(const Path& database) {
  const Path aside = free_name(database.string() + ".damaged");
  TRY(path_exists(log_of(database)) ? rename_file(log_of(database), log_of(aside)) : Result<>());
  TRY(rename_file(database, aside));
  spdlog::warn("{} is damaged, or is not the file that was in use; it is kept as {}",
               database.string(), aside.filename().string());
  return {};
}

void bind_column(SQLite::Statement& statement, int index, const SQLite::Column& column) {
  if (column.isInteger()) {
    statement.bind(index, column.getInt64());
  } else if (column.isFloat()) {
    statement.bind(index, column.getDouble());
  } else if (column.isText()) {
    statement.bind(index, column.getString());
  } else if (column.isBlob()) {
    const std::string bytes = column.getString();
    statement.bind(index, bytes.data(), static_cast<int>(bytes.size()));
  } else {
    statement.bind(index);
  }
}

/// Copies rows in the order of their keys until damage stops it. Returns whether it got to the end.
bool copy_rows(SQLite::Database& from, SQLite::Database& to, const std::string& table,
               const char* order) {
  try {
    SQLite::Statement rows(from, fmt::format("SELECT * FROM {} ORDER BY 1 {}", table, order));
    const std::vector<std::string> places(rows.getColumnCount(), "?");
    SQLite::Statement insert(
        to, fmt::format("INSERT OR IGNORE INTO {} VALUES ({})", table, fmt::join(places, ", ")));
    for (; rows.executeStep(); insert.reset()) {
      for (int column = 0; column < rows.getColumnCount(); ++column) {
        bind_column(insert, column + 1, rows.getColumn(column));
      }
      insert.exec();
    }
    return true;
  } catch (const SQLite::Exception& error) {
    // Any other trouble, such as a full disk, must not be taken for the end of what can be saved.
    if (const int code = error.getErrorCode();
        code != SQLITE_CORRUPT && code != SQLITE_NOTADB && code != SQLITE_ERROR) {
      throw;
    }
    return false;
  }
}

}  // namespace

Result<Catalog> Catalog::open(const Path& file, const std::function<void()>& migrate_folder) {
  Damage damage = Damage::none;
  Result<Catalog> catalog = open_as_it_is(file, migrate_folder, damage);
  if (!catalog && damage == Damage::file) {
    TRY(set_database_aside(file));
    catalog = open_as_it_is(file, migrate_folder, damage);
  }
  if (catalog) {
    catalog->inodes_ = inodes_of(file);
  }
  return catalog;
}

bool Catalog::is_gone() const { return inodes_of(file()) != inodes_; }

template <class Message, class... Values>
Result<std::vector<std::int64_t>> Catalog::unreadable(const std::string& sql,
                                                      const Values&... values) {
  std::vector<std::int64_t> keys;
  TRY(query(
      sql,
      [&](const SQLite::Statement& row) {
        if (Message message; !parse_record(row.getColumn(0), message)) {
          keys.push_back(row.getColumn(1).getInt64());
        }
      },
      values...));
  return keys;
}

void Catalog::check() {
  std::ignore = query("PRAGMA quick_check(1)", [this](const SQLite::Statement& row) {
    damage_ = row.getColumn(0).getString() == "ok" ? damage_ : Damage::file;
  });
  const auto ignore = [](const auto& /*record*/, std::int64_t /*key*/) {};
  std::ignore = read<pb::Run>("SELECT record, key FROM runs", ignore);
  std::ignore =
      read<pb::Run>("SELECT briefs.record, key FROM runs LEFT JOIN briefs ON run = key", ignore);
  std::ignore = read<pb::OpenRun>("SELECT request, run FROM pending", ignore);
}

Result<> Catalog::rebuild() {
  const Path name = file();
  const Path staged = name.string() + ".partial";
  const auto unstage = [&] { return ::unlink(staged.c_str()), ::unlink(log_of(staged).c_str()); };
  unstage();
  Result<> copied = open(staged, [] {}).and_then([&](Catalog fresh) -> Result<> {
    std::vector<std::string> tables;
    TRY(fresh.query(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'sqlite_sequence'",
        [&](const SQLite::Statement& row) { tables.push_back(row.getColumn(0).getString()); }));
    TRY(fresh.transaction([&]() -> Result<> {
      for (const std::string& table : tables) {
        // The rows beyond a damaged page can still be reached from the other end.
        if (!copy_rows(database_, fresh.database_, table, "ASC")) {
          damage_ = Damage::file;
          copy_rows(database_, fresh.database_, table, "DESC");
        }
      }
      return {};
    }));
    return fresh.erase_deleted();
  });
  if (!copied) {
    unstage();
    return copied;
  }
  const bool was_damaged = damage_ == Damage::file;
  if (const std::uint64_t there = inode_of(name);
      there != 0 && (was_damaged || there != inodes_[0])) {
    TRY(set_database_aside(name));
  }
  // SQLite leaves the log alone when it closes a file that has lost its name, as the old one will.
  ::unlink(log_of(name).c_str());
  TRY(rename_file(staged, name));
  TRY(sync_folder(name.parent_path()));
  Catalog rebuilt = TRY(open(name, [] {}));
  statements_.clear();
  *this = std::move(rebuilt);
  damage_ = was_damaged ? Damage::records : Damage::none;
  return {};
}

Result<std::set<std::string>> Catalog::drop_damaged_records() {
  std::set<std::string> lost;
  TRY(transaction([&] { return drop_damaged_rows(lost); }));
  damage_ = Damage::none;
  return lost;
}

Result<> Catalog::drop_damaged_rows(std::set<std::string>& lost) {
  // The key of a run that is gone will be used again.
  for (const char* table : tables_of_runs) {
    TRY(execute(fmt::format("DELETE FROM {} WHERE run NOT IN (SELECT key FROM runs)", table)));
  }
  const auto note = [&](const SQLite::Statement& row) {
    lost.insert(row.getColumn(0).getString());
  };
  for (const std::int64_t key : TRY(unreadable<pb::Run>("SELECT record, key FROM runs"))) {
    TRY(query("SELECT id FROM runs WHERE key = ?", note, key));
  }
  std::vector<std::int64_t> revisions = TRY(unreadable<pb::TrialRecord>(
      "SELECT record, revision FROM trials WHERE trial != ?", assigned_nodes_row));
  std::ranges::copy(TRY(unreadable<pb::AssignedNodes>(
                        "SELECT record, revision FROM trials WHERE trial = ?", assigned_nodes_row)),
                    std::back_inserter(revisions));
  for (const std::int64_t revision : revisions) {
    TRY(query("SELECT id FROM trials JOIN runs ON key = run WHERE revision = ?", note, revision));
    TRY(execute("DELETE FROM trials WHERE revision = ?", revision));
  }
  for (const std::int64_t key : TRY(unreadable<pb::OpenRun>("SELECT request, run FROM pending"))) {
    TRY(execute("DELETE FROM pending WHERE run = ?", key));
  }
  for (const std::int64_t key : TRY(unreadable<pb::Run>(
           "SELECT briefs.record, key FROM runs LEFT JOIN briefs ON run = key"))) {
    pb::Run run;
    if (read<pb::Run>(
            "SELECT record, key FROM runs WHERE key = ?",
            [&](pb::Run whole, std::int64_t) { run = std::move(whole); }, key)) {
      TRY(put(run));
    }
  }
  return {};
}

}  // namespace troupe
