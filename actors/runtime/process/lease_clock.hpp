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
  /// With no end yet.
  LeaseClock() : memory_(::memfd_create("troupe-lease", MFD_CLOEXEC)) {}
  explicit LeaseClock(Fd memory) : memory_(std::move(memory)) {}

  static Duration now() {
    timespec time = {};
    std::ignore = ::clock_gettime(CLOCK_BOOTTIME, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }

  void set_end(Duration end) { std::ignore = ::pwrite(memory_.get(), &end, sizeof end, 0); }

  [[nodiscard]] std::optional<Duration> left() const {
    Duration end{};
    return ::pread(memory_.get(), &end, sizeof end, 0) == sizeof end ? std::optional(end - now())
                                                                     : std::nullopt;
  }

  [[nodiscard]] int fd() const { return memory_.get(); }

private:
  Fd memory_;
};

}  // namespace troupe
