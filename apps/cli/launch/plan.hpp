#pragma once

#include <memory>
#include <optional>

#include "actors/base/yaml.hpp"
#include "actors/net/address.hpp"
#include "actors/node/own_launch.hpp"
#include "apps/cli/launch/flags.hpp"
#include "messages/cluster.pb.h"

namespace troupe {

/// Where the launchers of several hosts meet.
struct LaunchEndpoint {
  Address endpoint;
  /// Whether this one owns the endpoint. Unset: whichever can bind it first.
  std::optional<bool> is_host;
  double join_timeout = 600;
  /// How long a launcher that has lost the owner tries to find it again.
  double read_timeout = 15;
  std::optional<double> link_timeout;
};

/// What the flags of `troupe launch` come to.
struct LaunchPlan {
  yaml::Node experiment;
  pb::Launch launch;
  std::vector<std::string> warnings;
  /// The next four are unset for a standing coordinator.
  std::shared_ptr<OwnLaunch> own;
  pb::NodeInfo node;
  std::vector<int> signals;
  /// And this one for a single node.
  std::optional<LaunchEndpoint> rendezvous;
};

/// PYTHON_EXEC, or else the first Python on PATH if it is to run `here`.
std::string python_to_launch(bool here);

Result<LaunchPlan> plan_launch(const LaunchFlags& flags);

}  // namespace troupe
