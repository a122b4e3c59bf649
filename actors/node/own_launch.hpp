#pragma once

#include <atomic>
#include <csignal>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "actors/base/files.hpp"

namespace troupe {

/// Which of a rank's streams, as torchrun counts: 1 is stdout, 2 stderr and 3 both.
struct StreamChoice {
  [[nodiscard]] bool has(std::uint32_t local_rank, int stream) const {
    const auto own = by_rank.find(local_rank);
    return ((own == by_rank.end() ? all : own->second) & stream) != 0;
  }

  int all = 0;
  std::map<std::uint32_t, int> by_rank;
};

/// How `troupe launch` runs the ranks on its own host, whatever other hosts were told.
struct OwnLaunch {
  std::vector<std::string> command;
  Path folder;
  /// The GPUs that its ranks see. Empty: those that it does.
  std::string devices;

  /// For this launch alone. Empty: no files are written.
  Path logs;
  StreamChoice redirects;
  StreamChoice tee;
  /// Empty: all are shown.
  std::set<std::uint32_t> shown_ranks;
  /// For stdout and for stderr.
  std::array<std::vector<std::string>, 2> filters;
  std::string prefix = "[${role_name}${local_rank}]:";

  /// What its ranks are stopped with.
  std::atomic<int> signal = SIGTERM;
};

}  // namespace troupe
