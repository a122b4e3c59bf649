#pragma once

// How the catalog runs statements. Only its own source files include this.

#include <sqlite3.h>

#include <algorithm>
#include <array>
#include <type_traits>

#include "actors/store/catalog.hpp"

namespace troupe {

/// The table `trials` has a row for each of a run's trials, by its number, and these two beside
/// them.
inline constexpr std::int64_t assigned_nodes_row = -1;
inline constexpr std::int64_t best_row = -2;
/// Those whose rows belong to a run, by its key.
inline constexpr std::array tables_of_runs{"metrics", "validations", "trials",
                                           "briefs",  "pending",     "stops"};

/// Calls `work`, and turns what SQLiteCpp throws into an error that names the database's file. It
/// notes in `damage` if that file is to blame.
template <class Work>
std::invoke_result_t<Work> using_file(const Path& file, Catalog::Damage& damage, const Work& work) {
  try {
    return work();
  } catch (const SQLite::Exception& error) {
    if (error.getErrorCode() == SQLITE_CORRUPT || error.getErrorCode() == SQLITE_NOTADB) {
      damage = Catalog::Damage::file;
    }
    return fail("cannot use {}: {}", file.string(), error.what());
  }
}

/// Adds to the types that SQLiteCpp binds: a message is a blob, and an empty optional is NULL.
template <class Value>
void bind_value(SQLite::Statement& statement, int index, const Value& value) {
  if constexpr (std::is_base_of_v<google::protobuf::Message, Value>) {
    const std::string bytes = value.SerializeAsString();
    statement.bind(index, bytes.data(), static_cast<int>(bytes.size()));
  } else if constexpr (std::is_same_v<Value, std::optional<double>>) {
    value ? statement.bind(index, *value) : statement.bind(index);
  } else if constexpr (std::is_integral_v<Value>) {
    statement.bind(index, static_cast<std::int64_t>(value));
  } else {
    statement.bind(index, value);
  }
}

/// Damage may leave bytes that parse, but hardly those of a run that still has its id.
template <class Message>
bool parse_record(const SQLite::Column& column, Message& message) {
  const bool parsed = message.ParseFromString(column.getString());
  if constexpr (std::is_same_v<Message, pb::Run>) {
    return parsed && !message.id().empty();
  } else if constexpr (std::is_same_v<Message, pb::OpenRun>) {
    return parsed && !message.submit().rejoin().empty();
  } else {
    return parsed;
  }
}

template <class... Values>
Result<> Catalog::query(const std::string& sql, const OnRow& on_row, const Values&... values) {
  return using_file(file(), damage_, [&]() -> Result<> {
    SQLite::Statement& statement = statements_.try_emplace(sql, database_, sql).first->second;
    statement.tryReset();
    [[maybe_unused]] int index = 0;
    (bind_value(statement, ++index, values), ...);
    while (statement.executeStep()) {
      on_row(statement);
    }
    return {};
  });
}

template <class... Values>
Result<> Catalog::execute(const std::string& sql, const Values&... values) {
  return query(sql, [](const SQLite::Statement&) {}, values...);
}

template <class Message, class Take, class... Values>
Result<> Catalog::read(const std::string& sql, const Take& take, const Values&... values) {
  bool sound = true;
  const auto parse = [&](const SQLite::Statement& row) {
    Message message;
    sound = sound && parse_record(row.getColumn(0), message);
    take(std::move(message), row.getColumn(1).getInt64());
  };
  TRY(query(sql, parse, values...));
  damage_ = sound ? damage_ : std::max(damage_, Damage::records);
  return sound ? Result<>() : fail("a record in {} is damaged", file().string());
}

}  // namespace troupe
