#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "actors/runtime/transfer.hpp"
#include "actors/trainer/publisher.hpp"

namespace troupe {

/// Serves the serialised model to workers that have no replica yet. All who ask share one copy.
class Snapshots {
public:
  struct Snapshot {
    std::uint64_t version;
    std::string bytes;
  };

  /// Messages that are joined parse as one, so the parameters can go first and be freed.
  static Snapshot serialise(pb::ModelState state) {
    Snapshot snapshot{state.version(), {}};
    snapshot.bytes.reserve(state.ByteSizeLong());
    {
      pb::ModelState parameters;
      parameters.mutable_parameters()->swap(*state.mutable_parameters());
      parameters.AppendToString(&snapshot.bytes);
    }
    state.AppendToString(&snapshot.bytes);
    return snapshot;
  }

  /// Returns true if the caller must now make a snapshot, and pass it to `supply`.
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

  void supply(Result<Snapshot> made) {
    for (const auto& [offset, answer] : std::exchange(askers_, {})) {
      answer(made.map([start = offset](const Snapshot& snapshot) {
        return cut_chunk(snapshot.bytes, start, snapshot.version);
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

  std::optional<Snapshot> kept_;
  Instant used_;
  std::vector<std::pair<std::uint64_t, Answer<pb::Chunk>>> askers_;
};

}  // namespace troupe
