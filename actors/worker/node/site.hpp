#pragma once

#include <memory>
#include <string>

#include "actors/runtime/process/lease_clock.hpp"
#include "troupe/workplace.hpp"

namespace troupe {

/// What a node has on its machine: a folder for copies, logs on their way and cached chunks, and
/// what its keepers need.
///
/// The node and all of its keepers hold the folder's lock. So whoever gets the lock next knows that
/// no process of the earlier incarnations is left, and their jobs can run again at once.
struct Site {
  /// If another living node has that folder, it takes one beside it.
  static Result<std::shared_ptr<Site>> open(const Path& folder, std::uint64_t cache_size);

  [[nodiscard]] Path work() const { return folder / "work"; }
  [[nodiscard]] Path chunks() const { return folder / "chunks"; }

  Path folder;
  std::uint64_t cache_size = 0;
  std::string incarnation;
  Fd owner;
  Fd lock;
  LeaseClock lease;
  Path cgroup;
  Environment environment;
};

}  // namespace troupe
