#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>

#include "actors/runtime/shared_parameters.hpp"
#include "messages/wire.pb.h"

namespace troupe {

/// Decides how each batch tells its worker the current parameters: whole if they are small, and
/// otherwise as the updates that the worker's replica has not applied yet. A worker in this process
/// needs neither.
class Publisher {
public:
  /// Up to this many parameters cost less to send than an update costs to repeat.
  static constexpr std::size_t max_sent_whole = 4096;

  /// `update` is what led here from the previous version.
  void publish(Parameters parameters, std::uint64_t fingerprint, std::optional<pb::Update> update);

  [[nodiscard]] const Parameters& parameters() const { return parameters_; }

  /// Lets go of the parameters while the next ones are made.
  void withdraw() { parameters_.values.reset(); }

  void add_neighbour(std::uint64_t worker) { neighbours_.insert(worker); }
  /// How many workers are in this process.
  [[nodiscard]] std::size_t neighbours() const { return neighbours_.size(); }
  void note_replica(const pb::BatchResult& result);
  void forget(std::uint64_t worker);

  /// Fills in the parameters of a batch whose worker is set.
  void describe(pb::Batch& batch) const;

private:
  /// Whether the updates since `version` are still at hand.
  [[nodiscard]] bool can_update_from(std::uint64_t version) const;

  Parameters parameters_;
  std::uint64_t fingerprint_ = 0;
  std::deque<pb::Update> updates_;
  std::map<std::uint64_t, std::uint64_t> replica_versions_;
  std::set<std::uint64_t> neighbours_;
};

}  // namespace troupe
