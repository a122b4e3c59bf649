#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "actors/store/catalog.hpp"
#include "actors/store/run_folders.hpp"
#include "troupe/time.hpp"

namespace troupe {

/// A store's folder, locked against every other process, with its catalog. It keeps that catalog
/// whole: what is lost from it comes back from the runs' own folders, with a warning.
class StoreFolder {
public:
  /// If another process has the lock, the error ends with `advice`.
  static Result<StoreFolder> open(const Path& folder, std::string_view advice);

  [[nodiscard]] const Path& path() const { return path_; }
  Catalog& catalog() { return catalog_; }

  /// Mends the damage that calls have come upon, and replaces a deleted lock or database. Returns
  /// whether there was any.
  Result<bool> repair();
  /// Compares every record with its folder, and mends what it finds. This reads the whole database.
  Result<> check_all();

private:
  StoreFolder(Path path, Fd lock, Catalog catalog)
      : path_(std::move(path)),
        lock_(std::move(lock)),
        lock_inode_(inode_of(path_ / "lock")),
        catalog_(std::move(catalog)) {}

  [[nodiscard]] bool has_lost_its_lock() const;
  Result<> mend();
  /// Stores these runs as their folders have them, and with them any that the catalog lacks.
  Result<> restore(std::set<std::string> ids);
  Result<> interrupt_the_unrecallable();

  Path path_;
  Fd lock_;
  std::uint64_t lock_inode_;
  Catalog catalog_;
  /// Why the last repair failed, and when to try again.
  Result<> last_repair_;
  Instant next_repair_;
};

}  // namespace troupe
