#include "actors/trainer/publisher.hpp"

#include "actors/base/floats.hpp"

namespace troupe {
namespace {

// All the updates kept must fit in one batch.
constexpr std::size_t max_updates = 4096;
constexpr std::size_t max_rewards = std::size_t{1} << 19;

}  // namespace

void Publisher::publish(Parameters parameters, std::uint64_t fingerprint,
                        std::optional<pb::Update> update) {
  parameters_ = std::move(parameters);
  fingerprint_ = fingerprint;
  if (!update || parameters_.values->size() <= max_sent_whole) {
    return;
  }
  const auto rewards = static_cast<std::size_t>(update->rewards_size());
  updates_.push_back(std::move(*update));
  if (updates_.size() > max_updates || updates_.size() * rewards > max_rewards) {
    updates_.pop_front();
  }
}

void Publisher::note_replica(const pb::BatchResult& result) {
  if (result.has_replica_version()) {
    replica_versions_[result.worker()] = result.replica_version();
  }
}

void Publisher::forget(std::uint64_t worker) {
  replica_versions_.erase(worker);
  neighbours_.erase(worker);
}

void Publisher::describe(pb::Batch& batch) const {
  batch.set_version(parameters_.version);
  if (neighbours_.contains(batch.worker())) {
    return;
  }
  if (parameters_.values->size() <= max_sent_whole) {
    batch.set_parameters(std::string(bytes_of(*parameters_.values)));
    batch.set_sigma(parameters_.sigma);
    batch.set_antithetic(parameters_.antithetic);
    if (parameters_.spread) {
      batch.set_spread(std::string(bytes_of(*parameters_.spread)));
    }
    return;
  }
  batch.set_fingerprint(fingerprint_);
  if (const auto replica = replica_versions_.find(batch.worker());
      replica != replica_versions_.end() && can_update_from(replica->second)) {
    const auto behind = static_cast<std::ptrdiff_t>(parameters_.version - replica->second);
    batch.mutable_updates()->Assign(updates_.end() - behind, updates_.end());
  }
}

bool Publisher::can_update_from(std::uint64_t version) const {
  return version <= parameters_.version && parameters_.version - version <= updates_.size();
}

}  // namespace troupe
