#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <mutex>

#include "messages/jobs.pb.h"
#include "troupe/error.hpp"

namespace troupe {

/// The end of the message, without the path before it, so that one cause gives one warning.
inline std::string cause_of(const Error& error) {
  const std::size_t colon = error.message.rfind(": ");
  return colon == std::string::npos ? error.message : error.message.substr(colon + 2);
}

/// An assignment's state, which its threads write and its node agent reports.
class AssignmentNotes {
public:
  AssignmentNotes(pb::AssignmentState state, std::function<void()> wake_agent)
      : state_(std::move(state)), wake_agent_(std::move(wake_agent)) {}

  /// The node agent will notice at its next tick.
  template <class Change>
  void change(const Change& how) {
    const std::scoped_lock lock(mutex_);
    how(state_);
    changed_ = true;
  }

  /// Has it notice now.
  void hurry() const { wake_agent_(); }

  /// Each text reaches the user once.
  void warn(const std::string& text) {
    constexpr int most = 10;
    change([&](pb::AssignmentState& state) {
      if (state.warnings_size() < most && std::ranges::count(state.warnings(), text) == 0) {
        state.add_warnings(text);
      }
    });
  }

  [[nodiscard]] bool changed() const { return changed_; }

  pb::AssignmentState take() {
    const std::scoped_lock lock(mutex_);
    changed_ = false;
    return state_;
  }

private:
  std::mutex mutex_;
  pb::AssignmentState state_;
  std::atomic<bool> changed_ = false;
  std::function<void()> wake_agent_;
};

}  // namespace troupe
