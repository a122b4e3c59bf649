#pragma once

#include <vector>

#include "actors/runtime/caf.hpp"

namespace troupe {

/// Lets the thread that woke an actor run it too, and the actors that it wakes in turn. A result
/// then reaches the trainer, and the next batch the worker, without waking another thread.
class HandOff final : public caf::execution_unit {
public:
  explicit HandOff(caf::actor_system& system) : caf::execution_unit(&system) {}

  void exec_later(caf::resumable* actor) override { woken_.push_back(actor); }

  /// Runs a short chain; what is left goes to the scheduler, so the thread gets back to its work.
  void run_woken_actors() {
    constexpr std::size_t longest_chain = 32;
    constexpr std::size_t messages_per_turn = 16;
    for (std::size_t turns = 0; turns < woken_.size(); ++turns) {
      caf::resumable* actor = woken_[turns];
      if (turns >= longest_chain ||
          actor->resume(this, messages_per_turn) == caf::resumable::resume_later) {
        system().scheduler().enqueue(actor);
      } else {
        intrusive_ptr_release(actor);
      }
    }
    woken_.clear();
  }

private:
  std::vector<caf::resumable*> woken_;
};

}  // namespace troupe
