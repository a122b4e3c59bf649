#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "actors/runtime/transfer.hpp"
#include "actors/trainer/publisher.hpp"

namespace troupe {

/// Serves the serialised model to workers that have no replica yet. All who ask share one copy.
class ModelCopies {
public:
  struct ModelCopy {
    std::uint64_t version;
    std::string bytes;
  };

  /// Messages that are joined parse as one, so the parameters can go first and be freed.
  static ModelCopy serialise(pb::ModelState state) {
    ModelCopy model_copy{state.version(), {}};
    model_copy.bytes.reserve(state.ByteSizeLong());
    {
      pb::ModelState parameters;
      parameters.mutable_parameters()->swap(*state.mutable_parameters());
      parameters.AppendToString(&model_copy.bytes);
    }
    state.AppendToString(&model_copy.bytes);
    return model_copy;
  }

  /// Returns true if the caller must now make a copy of the model, and pass it to `supply`.
  bool serve(std::uint64_t offset, Answer<pb::Chunk> answer, const Publisher& publisher,
             Instant now) {
    used_ = now;
    if (kept_ && publisher.can_update_from(kept_->version)) {
      answer(cut_chunk(kept_->bytes, offset, kept_->version));
      return false;
    }
    askers_.emplace_back(offset, std::move(answer));
    return askers_.size() == 1;
  }

  void supply(Result<ModelCopy> made) {
    for (const auto& [offset, answer] : std::exchange(askers_, {})) {
      answer(made.map([start = offset](const ModelCopy& model_copy) {
        return cut_chunk(model_copy.bytes, start, model_copy.version);
      }));
    }
    if (made) {
      kept_ = std::move(*made);
    }
  }

  void drop_if_unused(Instant now) {
    if (now - used_ > lifetime) {
      kept_.reset();
    }
  }

private:
  static constexpr Duration lifetime = 30s;

  std::optional<ModelCopy> kept_;
  Instant used_;
  std::vector<std::pair<std::uint64_t, Answer<pb::Chunk>>> askers_;
};

}  // namespace troupe
