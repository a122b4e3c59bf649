#pragma once

#include <sys/types.h>

#include <vector>

#include "actors/base/files.hpp"
#include "messages/keeper.pb.h"

namespace troupe {

struct Started {
  pid_t pid;
  Path program;
};

/// Starts a child in a process group of its own, which dies with this thread. It shares this
/// process's memory until it executes, which is several times cheaper than a fork.
/// Fault::lost means that the machine is short of something.
Result<Started> start_program(pb::KeeperLaunch& launch, const std::vector<Fd>& descriptors,
                              int cgroup_entrance);

}  // namespace troupe
