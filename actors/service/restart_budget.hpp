#pragma once

#include <deque>

#include "troupe/time.hpp"

namespace troupe {

/// Decides whether a worker that keeps dying is worth another start.
class RestartBudget {
public:
  static constexpr Duration window = 1min;
  /// A slow set-up that always crashes might never fill the window, so it has a count of its own.
  static constexpr unsigned max_failed_starts = 3;

  explicit RestartBudget(unsigned restarts_per_window) : limit_(restarts_per_window) {}

  /// Records a death, and says whether to restart.
  bool spend(Instant now, bool had_started) {
    failed_starts_ = had_started ? 0 : failed_starts_ + 1;
    deaths_.push_back(now);
    while (deaths_.front() + window <= now) {
      deaths_.pop_front();
    }
    return deaths_.size() <= limit_ && failed_starts_ < max_failed_starts;
  }

private:
  unsigned limit_;
  unsigned failed_starts_ = 0;
  std::deque<Instant> deaths_;
};

}  // namespace troupe
