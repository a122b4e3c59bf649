#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "actors/directory/letters.hpp"
#include "actors/runtime/promise.hpp"
#include "messages/state.pb.h"
#include "troupe/time.hpp"

namespace troupe {

/// The model at one version. If it is large, it lies in an object, which this keeps alive.
struct ModelCopy {
  pb::ModelState state;
  Hold object = {};
};

/// Serves the model to workers that have no replica yet. Those that ask together share one copy.
class ModelCopies {
public:
  /// Returns true if the caller must now make a copy of the model, and pass it to `supply`.
  bool serve(Answer<pb::ModelState> answer, std::uint64_t version, Instant now) {
    // Each update since the copy is one that the worker must repeat before it can begin.
    if (kept_ && kept_->state.version() + 1 >= version) {
      used_ = now;
      answer(kept_->state);
      return false;
    }
    kept_.reset();
    askers_.push_back(std::move(answer));
    return askers_.size() == 1;
  }

  void supply(Result<ModelCopy> made, Instant now) {
    for (const auto& answer : std::exchange(askers_, {})) {
      answer(made.map([](const ModelCopy& copy) { return copy.state; }));
    }
    if (made) {
      used_ = now;
      kept_ = std::move(*made);
    }
  }

  void drop_if_unused(Instant now) {
    if (now - used_ > lifetime) {
      kept_.reset();
    }
  }

private:
  /// For a worker to take a reference of its own to the object.
  static constexpr Duration lifetime = 5s;

  std::optional<ModelCopy> kept_;
  Instant used_;
  std::vector<Answer<pb::ModelState>> askers_;
};

}  // namespace troupe
