#pragma once

#include <optional>
#include <string>
#include <vector>

#include "actors/client/coordinator_client.hpp"
#include "actors/node/devices.hpp"

namespace troupe {

struct WorkerOptions {
  std::string name;
  std::optional<double> cpus;
  std::string memory;
  DeviceOptions devices;
  std::string topology;
  std::vector<std::string> labels;
  std::string address;
  std::string patience;
  /// These three are for the pools that start workers.
  std::string node_group;
  bool tethered = false;
  /// Like a tethered worker, it ends with the coordinator; but it has the key in a file.
  bool foreground = false;
  std::string folder;
  std::string cache_size = "10GiB";
};

Path default_node_folder(const std::string& name);
/// The same for a worker. The first of its `kind` to use this home gets a path that is the same on
/// every machine, so that a job which moves finds the paths in its checkpoints still good.
Path default_worker_folder(const std::string& kind, const std::string& name);

/// This machine, without its devices.
pb::NodeInfo bare_node();

/// What the flags leave open is all that this process may use.
Result<pb::NodeInfo> describe_this_node(const WorkerOptions& options);

}  // namespace troupe
