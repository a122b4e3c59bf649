#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "actors/store/database.hpp"
#include "messages/wire.pb.h"

namespace troupe {

/// The store's tables. Callers make the transactions.
class Catalog {
public:
  /// If it has an earlier format, `migrate_folder` first brings the files
  /// around it up to date. It is called again should the process die before the tables follow.
  static Result<Catalog> open(const Path& file, const std::function<void()>& migrate_folder);

  Result<> transaction(const std::function<Result<>()>& body) {
    return database_.transaction(body);
  }

  Result<> put(const pb::Run& run);
  Result<std::optional<pb::Run>> latest_of(const std::string& series);
  Result<pb::RunList> list(const pb::ListRuns& request);
  /// With all of its rows.
  Result<> remove(const std::string& id);
  /// The highest that the series has ever had, even if that run was removed; or 0.
  Result<std::uint32_t> last_version_of(const std::string& series);
  Result<std::int64_t> key_of(const std::string& id);

  Result<> put_metrics(const pb::SaveProgress& progress);
  /// Those after the checkpoint will be computed again.
  Result<> trim_metrics(const std::string& id, std::uint64_t generations);

  Result<> put_trials(const std::string& id, const pb::SaveTrials::Changes& changes);
  Result<> read_trials(const std::string& id, pb::OpenedRun& opened);

  /// What it takes to resume a run without its client. Null forgets it.
  Result<> set_pending(const std::string& id, const pb::OpenRun* request);
  /// Leaves no trace on disk of the rows that have been deleted. Not within a transaction.
  Result<> erase_deleted();
  Result<> set_drained(const pb::Drain& drain);
  Result<pb::Recalled> recall();

private:
  Catalog(Path file, Database database) : file_(std::move(file)), database_(std::move(database)) {}

  /// Passes each row's first column as a message, and its second as a number.
  template <class Message, class Take>
  Result<> read(std::string_view sql, std::initializer_list<Database::Value> values,
                const Take& take);

  Path file_;
  Database database_;
};

}  // namespace troupe
