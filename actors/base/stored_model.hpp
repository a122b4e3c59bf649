#pragma once

// A large model passes between processes as an object, which holds its parameters, then its
// optimizer's state, then its strategy's. The ModelState that goes with it has their sizes.

#include <cstdint>
#include <span>
#include <string>

#include "actors/base/files.hpp"
#include "messages/state.pb.h"

namespace troupe {

/// Reads the optimizer's and the strategy's state from the object into their fields.
inline Result<> read_stored_states(const Fd& object, pb::ModelState& state) {
  const pb::StoredModel& stored = state.stored();
  const auto read = [&](std::string& field, std::uint64_t offset, std::uint64_t size) {
    field.resize(size);
    return read_exactly_at(object, offset, std::as_writable_bytes(std::span(field)));
  };
  TRY(read(*state.mutable_optimizer_state(), stored.parameters_size(), stored.optimizer_size()));
  return read(*state.mutable_strategy_state(), stored.parameters_size() + stored.optimizer_size(),
              stored.strategy_size());
}

/// Leaves `state` as it would be had it never been in an object.
inline Result<> read_stored_model(const Fd& object, pb::ModelState& state) {
  TRY(read_stored_states(object, state));
  state.mutable_parameters()->resize(state.stored().parameters_size());
  TRY(read_exactly_at(object, 0, std::as_writable_bytes(std::span(*state.mutable_parameters()))));
  // Last, so that a model that was read in part is not taken for a whole one.
  state.clear_stored();
  return {};
}

}  // namespace troupe
