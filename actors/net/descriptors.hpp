#pragma once

// Each connection holds a file descriptor, and a process that has none left can write no file.
//
// The kernel always hands out the lowest free number. So if no connection gets one of the highest
// numbers, those are always free for work on the disk, and nothing needs counting.

#include <cstdint>

namespace troupe {

enum class Descriptors : std::uint8_t {
  plenty,
  /// What is left is for nodes, and for commands that end at once.
  scarce,
  /// What is left is for the process's own work.
  reserved,
};

/// How things stood when the process was given this descriptor.
Descriptors descriptors_at(int fd);
Descriptors descriptors_now();

}  // namespace troupe
