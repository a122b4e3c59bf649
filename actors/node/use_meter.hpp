#pragma once

#include <optional>

#include "actors/node/nvml.hpp"
#include "messages/cluster.pb.h"
#include "troupe/time.hpp"

namespace troupe {

/// Measures what this process and all below it take of the machine, and what is taken of the
/// node's GPUs by anybody.
class UseMeter {
public:
  /// It may block. Calls that would cost more than a hundredth of a core repeat the last answer.
  pb::NodeUse measure(const pb::NodeInfo& node);

private:
  std::optional<pb::NodeUse::Gpu> nvidia_use(const pb::Device& device);

  std::optional<Nvml> nvml_;
  pb::NodeUse latest_;
  std::optional<Instant> measured_;
  Instant next_;
  double cpu_seconds_ = 0;
};

/// Whether the difference would show in a bar of the node's size.
bool differs_visibly(const pb::NodeUse& one, const pb::NodeUse& other, const pb::NodeInfo& node);

}  // namespace troupe
