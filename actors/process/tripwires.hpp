#pragma once

#include <sys/types.h>

#include <map>

#include "actors/base/files.hpp"

namespace troupe {

/// Has the kernel kill process groups when this process ends, however it ends. A keeper that is
/// killed together with its owner thereby still takes its tree with it.
///
/// Each group has a pipe, whose ends are both open here and nowhere else. The kernel signals the
/// owner of one end when the other closes, and that signal can be SIGKILL.
class Tripwires {
public:
  void add(pid_t group);
  /// Covers the groups of these processes, and lets go of all others without killing them.
  void cover(const std::vector<pid_t>& processes);

private:
  std::map<pid_t, std::pair<Fd, Fd>> pipes_;
};

}  // namespace troupe
