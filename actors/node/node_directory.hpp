#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "actors/node/own_launch.hpp"
#include "actors/process/lease_clock.hpp"
#include "messages/service.pb.h"
#include "troupe/workplace.hpp"

namespace troupe {

/// What a node has on its machine: a folder for copies, logs on their way and cached chunks, and
/// what its keepers need.
///
/// The node and all of its keepers hold the folder's lock. So whoever gets the lock next knows that
/// no process of the earlier incarnations is left, and their jobs can run again at once.
struct NodeDirectory {
  /// If another living node has that folder, it takes one beside it.
  static Result<std::shared_ptr<NodeDirectory>> open(const Path& folder, std::uint64_t cache_size);

  [[nodiscard]] Path work() const { return folder / "work"; }
  [[nodiscard]] Path chunks() const { return folder / "chunks"; }
  [[nodiscard]] Path last_saves() const { return folder / "saves"; }
  [[nodiscard]] Path python() const { return folder / "python"; }
  /// Puts the Python package there, unless it is there.
  Result<> unpack_python() const;
  /// Makes the folder again if it has been deleted, as by someone who clears ~/.cache.
  Result<> restore() const;

  Path folder;
  std::uint64_t cache_size = 0;
  std::string incarnation;
  mutable Fd owner;
  Fd lock;
  LeaseClock lease;
  Path cgroup;
  Environment environment;
  /// If the node is a `troupe launch`.
  std::shared_ptr<const OwnLaunch> launch;
  mutable std::mutex repairing;
  mutable bool has_python = false;
};

/// What a node knows from its link.
struct NodeAddresses {
  /// As in Welcome.
  Path marker_file;
  std::string marker;
  /// This node's, for other nodes; and the coordinator's, from here. Empty without a TCP link.
  std::string address;
  std::string coordinator_address;
  pb::Route route;
};

}  // namespace troupe
