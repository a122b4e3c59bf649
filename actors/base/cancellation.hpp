#pragma once

#include <atomic>

#include "actors/base/files.hpp"

namespace troupe {

/// Tells blocking work, from another thread, that its result is no longer wanted.
class Cancellation {
public:
  Cancellation();

  void request();
  [[nodiscard]] bool requested() const { return requested_; }
  /// Becomes readable on request, so that it can be polled beside other descriptors.
  [[nodiscard]] int fd() const { return event_.get(); }

private:
  std::atomic<bool> requested_ = false;
  Fd event_;
};

}  // namespace troupe
