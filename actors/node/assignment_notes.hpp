#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <mutex>
#include <string>

#include "messages/jobs.pb.h"

namespace troupe {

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

  /// Each trouble reaches the user once, with its first cause.
  void warn(const std::string& trouble, const std::string& cause = "") {
    constexpr int most = 10;
    change([&](pb::AssignmentState& state) {
      if (state.warnings_size() < most &&
          std::ranges::count(state.warnings(), trouble, &pb::Warning::trouble) == 0) {
        pb::Warning& warning = *state.add_warnings();
        warning.set_trouble(trouble);
        warning.set_cause(cause);
      }
    });
  }

  bool blames_the_node() {
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(state_.exits(), [](const pb::Exit& exit) {
      return exit.cause() == pb::Exit::NOT_STAGED || exit.cause() == pb::Exit::NODE_FAULT;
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
