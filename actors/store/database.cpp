#include "actors/store/database.hpp"

#include <sqlite3.h>

namespace troupe {
namespace {

struct Binder {
  sqlite3_stmt* statement;
  int index;

  int operator()(std::nullptr_t) const { return sqlite3_bind_null(statement, index); }
  int operator()(std::int64_t value) const { return sqlite3_bind_int64(statement, index, value); }
  int operator()(double value) const { return sqlite3_bind_double(statement, index, value); }
  int operator()(std::string_view text) const {
    return sqlite3_bind_text64(statement, index, text.data(), text.size(), nullptr, SQLITE_UTF8);
  }
  int operator()(Database::Blob blob) const {
    return sqlite3_bind_blob64(statement, index, blob.bytes.data(), blob.bytes.size(), nullptr);
  }
};

}  // namespace

void Database::Close::operator()(sqlite3* connection) const { sqlite3_close_v2(connection); }

void Database::Close::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

std::int64_t Database::Row::integer(int column) const {
  return sqlite3_column_int64(statement_, column);
}

std::string Database::Row::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {data, data + sqlite3_column_bytes(statement_, column)};
}

Result<Database> Database::open(const Path& file) {
  Database database;
  database.file_ = file;
  sqlite3* connection = nullptr;
  const int status =
      sqlite3_open_v2(file.c_str(), &connection,
                      SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, nullptr);
  database.connection_.reset(connection);
  if (status != SQLITE_OK) {
    return database.last_error();
  }
  return database;
}

Failure Database::last_error() const {
  const int code = sqlite3_errcode(connection_.get());
  return fail("cannot use {}: {}{}", file_.string(), sqlite3_errmsg(connection_.get()),
              code == SQLITE_CORRUPT || code == SQLITE_NOTADB
                  ? "; restore it from a backup, or choose another --dir"
                  : "");
}

Result<> Database::run_script(const std::string& sql) {
  if (sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr) != SQLITE_OK) {
    return last_error();
  }
  return {};
}

Result<> Database::run(std::string_view sql, std::initializer_list<Value> values,
                       const std::function<void(const Row&)>& on_row) {
  auto cached = statements_.find(sql);
  if (cached == statements_.end()) {
    sqlite3_stmt* prepared = nullptr;
    if (sqlite3_prepare_v2(connection_.get(), sql.data(), static_cast<int>(sql.size()), &prepared,
                           nullptr) != SQLITE_OK) {
      return last_error();
    }
    cached = statements_.emplace(sql, prepared).first;
  }
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(cached->second.get(),
                                                                        sqlite3_reset);
  int index = 0;
  for (const Value& value : values) {
    if (std::visit(Binder{statement.get(), ++index}, value) != SQLITE_OK) {
      return last_error();
    }
  }
  int status = SQLITE_OK;
  while ((status = sqlite3_step(statement.get())) == SQLITE_ROW) {
    if (on_row) {
      on_row(Row(statement.get()));
    }
  }
  return status == SQLITE_DONE ? Result<>() : last_error();
}

Result<> Database::transaction(const std::function<Result<>()>& body) {
  TRY(run("BEGIN IMMEDIATE"));
  Result<> outcome = without_throwing(body).and_then([this] { return run("COMMIT"); });
  if (!outcome) {
    // Some errors have rolled back already, so this may fail in turn.
    std::ignore = run("ROLLBACK");
  }
  return outcome;
}

}  // namespace troupe
