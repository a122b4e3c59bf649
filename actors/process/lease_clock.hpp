#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <ctime>
#include <optional>

#include "actors/base/files.hpp"

namespace troupe {

/// When a node's lease runs out. Keepers share it, and so stop their programs on time even if the
/// node's own process is frozen. It counts the time in which the machine is suspended.
class LeaseClock {
public:
  /// Creates a clock whose lease has no end yet.
  LeaseClock() : memory_(::memfd_create("troupe-lease", MFD_CLOEXEC)) {}
  explicit LeaseClock(Fd memory) : memory_(std::move(memory)) {}

  static Duration now() {
    timespec time = {};
    std::ignore = ::clock_gettime(CLOCK_BOOTTIME, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }

  void set_end(Duration end) { set(0, end); }
  [[nodiscard]] std::optional<Duration> left() const { return left_of(0); }

  /// The earlier time at which the node counts as out of touch with its coordinator.
  void set_contact_end(Duration end) { set(sizeof end, end); }
  [[nodiscard]] std::optional<Duration> contact_left() const { return left_of(sizeof(Duration)); }

  [[nodiscard]] int fd() const { return memory_.get(); }

private:
  void set(off_t offset, Duration end) {
    std::ignore = ::pwrite(memory_.get(), &end, sizeof end, offset);
  }

  [[nodiscard]] std::optional<Duration> left_of(off_t offset) const {
    Duration end{};
    const bool is_set = ::pread(memory_.get(), &end, sizeof end, offset) == sizeof end && end > 0s;
    return is_set ? std::optional(end - now()) : std::nullopt;
  }

  Fd memory_;
};

}  // namespace troupe
