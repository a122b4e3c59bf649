#pragma once

#include <cstdint>

#include <vector>
#include "actors/base/files.hpp"

namespace troupe {

/// The cgroup below which this process may make others with memory limits, or an empty path. Under
/// cgroup v2, a process that has its cgroup to itself first moves one level down.
Path claim_memory_cgroup();

/// The machine's memory, or its cgroup's limit if that is less.
std::uint64_t usable_memory();

/// How many processes of this one's cgroup the kernel has killed for want of memory. Only where no
/// cgroup counts them is it the whole machine's number, which includes other users' processes.
std::uint64_t memory_kills_nearby();

/// The processes' memory that the kernel cannot reclaim. `proportional` counts shared pages once,
/// and is slower.
std::uint64_t memory_of(const std::vector<pid_t>& processes, bool proportional);

/// What one process uses, without the files and the shared memory that it maps.
std::uint64_t private_memory_of(pid_t process);

/// Limits the memory of a keeper's processes: with a cgroup if it can make one, or else by polling.
class MemoryGuard {
public:
  MemoryGuard(std::uint64_t limit, const Path& parent_cgroup);
  MemoryGuard(const MemoryGuard&) = delete;
  MemoryGuard& operator=(const MemoryGuard&) = delete;
  ~MemoryGuard();

  /// A process enters the cgroup by writing "0" here. -1 without one.
  [[nodiscard]] int entrance() const { return entrance_.get(); }
  /// Whether the kernel has killed for the limit or, without a cgroup, the tree is over it now.
  [[nodiscard]] bool exceeded() const;

private:
  std::uint64_t limit_;
  Path cgroup_;
  Fd entrance_;
};

}  // namespace troupe
