#pragma once

#include <algorithm>
#include <map>

#include "messages/wire.pb.h"

namespace troupe {

/// How many evaluations each worker has answered. A replacement goes on with its forerunner's
/// count.
class WorkerShares {
public:
  void add_worker(const pb::WorkerUp& up) {
    const auto found = std::ranges::find(shares_, up.name(), &pb::WorkerShare::name);
    places_[up.worker()] = static_cast<int>(found - shares_.begin());
    if (found == shares_.end()) {
      shares_.Add()->set_name(up.name());
    }
  }

  void count(const pb::BatchResult& result) {
    if (const auto place = places_.find(result.worker()); place != places_.end()) {
      pb::WorkerShare& share = shares_[place->second];
      share.set_evaluations(share.evaluations() + result.rewards_size());
    }
  }

  [[nodiscard]] const google::protobuf::RepeatedPtrField<pb::WorkerShare>& all() const {
    return shares_;
  }

private:
  google::protobuf::RepeatedPtrField<pb::WorkerShare> shares_;
  std::map<std::uint64_t, int> places_;
};

}  // namespace troupe
