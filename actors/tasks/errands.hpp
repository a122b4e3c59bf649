#pragma once

#include <sys/eventfd.h>

#include <functional>
#include <mutex>
#include <vector>

#include "actors/base/files.hpp"

namespace troupe {

/// What other threads want done by one that waits in `epoll_wait`.
class Errands {
public:
  void post(std::function<void()> errand) {
    const std::scoped_lock lock(mutex_);
    if (waiting_.empty()) {
      ::eventfd_write(event_.get(), 1);
    }
    waiting_.push_back(std::move(errand));
  }

  /// Is readable while any wait.
  [[nodiscard]] int fd() const { return event_.get(); }

  void run() {
    std::unique_lock lock(mutex_);
    const auto errands = std::exchange(waiting_, {});
    if (eventfd_t count = 0; !errands.empty()) {
      ::eventfd_read(event_.get(), &count);
    }
    lock.unlock();
    for (const auto& errand : errands) {
      errand();
    }
  }

private:
  Fd event_{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::mutex mutex_;
  std::vector<std::function<void()>> waiting_;
};

}  // namespace troupe
