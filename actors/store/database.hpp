#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "actors/base/files.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace troupe {

/// A SQLite connection that keeps its prepared statements, and reports errors as values.
class Database {
public:
  struct Blob {
    std::string_view bytes;
  };

  using Value = std::variant<std::nullptr_t, std::int64_t, double, std::string_view, Blob>;

  /// One row of a query's result, valid during the callback.
  class Row {
  public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}

    [[nodiscard]] std::int64_t integer(int column) const;
    [[nodiscard]] std::string bytes(int column) const;

  private:
    sqlite3_stmt* statement_;
  };

  static Result<Database> open(const Path& file);

  /// Runs several statements that take no values.
  Result<> run_script(const std::string& sql);
  Result<> run(std::string_view sql, std::initializer_list<Value> values = {},
               const std::function<void(const Row&)>& on_row = nullptr);
  /// Commits if `body` succeeds, and rolls back otherwise.
  Result<> transaction(const std::function<Result<>()>& body);

private:
  struct Close {
    void operator()(sqlite3* connection) const;
    void operator()(sqlite3_stmt* statement) const;
  };

  Database() = default;
  [[nodiscard]] Failure last_error() const;

  Path file_;
  std::unique_ptr<sqlite3, Close> connection_;
  std::map<std::string, std::unique_ptr<sqlite3_stmt, Close>, std::less<>> statements_;
};

}  // namespace troupe
