#pragma once

#include <optional>

#include "troupe/time.hpp"

namespace troupe {

/// An elastic job goes on without a node as soon as the coordinator has not heard from that node
/// for its link timeout. The node's ranks must have ended by then, or two attempts would write at
/// once.
///
/// So the node calls the coordinator ten times in each timeout, which puts that moment at least
/// nine tenths of a timeout after the node's last sign of life. Its keepers act a little sooner.
class Contact {
public:
  /// A timeout of zero means that the node is never given up.
  void begin(Duration link_timeout) {
    timeout_ = std::chrono::floor<std::chrono::seconds>(link_timeout);
  }

  /// The coordinator has just been heard. Returns when the ranks must end if it is not heard again.
  [[nodiscard]] std::optional<Duration> renew(Duration now) const {
    constexpr Duration time_to_kill = 300ms;
    return timeout_ > 0s ? std::optional(now + timeout_ - interval() - time_to_kill) : std::nullopt;
  }

  bool call_is_due(Duration now) {
    const bool due = timeout_ > 0s && now >= called_ + interval();
    called_ = due ? now : called_;
    return due;
  }

private:
  [[nodiscard]] Duration interval() const { return timeout_ / 10; }

  Duration timeout_{};
  Duration called_{};
};

}  // namespace troupe
