#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <variant>

#include "messages/wire.pb.h"
#include "troupe/time.hpp"

namespace troupe {

/// The link to the coordinator went down, or the coordinator ended.
struct Disconnected {};

struct Signal {
  int number;
};

using Event = std::variant<pb::Progress, pb::Notice, pb::RunEnded, Disconnected, Signal>;

/// Carries events to a command's main thread, so that a slow terminal never holds up an actor.
class Inbox {
public:
  void push(Event event) {
    {
      const std::scoped_lock lock(mutex_);
      // Only the latest progress matters, which bounds the queue while its reader is blocked.
      if (!events_.empty() && std::holds_alternative<pb::Progress>(events_.back()) &&
          std::holds_alternative<pb::Progress>(event)) {
        events_.pop_back();
      }
      events_.push_back(std::move(event));
    }
    arrived_.notify_one();
  }

  /// Nothing if the deadline comes first.
  std::optional<Event> next(Instant deadline = Instant::max()) {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait_until(lock, deadline, [this] { return !events_.empty(); })) {
      return std::nullopt;
    }
    Event event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

  /// Sleeps, unless a signal comes or is waiting. Other events are dropped, as they are about a
  /// link that is gone.
  std::optional<Signal> pause(Duration duration) {
    const Instant deadline = Clock::now() + duration;
    std::unique_lock lock(mutex_);
    while (arrived_.wait_until(lock, deadline, [this] { return !events_.empty(); })) {
      const Event event = std::move(events_.front());
      events_.pop_front();
      if (const auto* signal = std::get_if<Signal>(&event)) {
        return *signal;
      }
    }
    return std::nullopt;
  }

private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Event> events_;
};

}  // namespace troupe
