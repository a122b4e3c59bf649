#pragma once

#include <optional>
#include <string>

#include "messages/wire.pb.h"
#include "troupe/error.hpp"
#include "troupe/workplace.hpp"

namespace troupe {

/// `[KIND:]N` as the flags give it, or empty to look.
struct DeviceOptions {
  std::string gpus;
  std::string tpus;
};

/// Adds the devices that this process may use: those that it finds or is told of, and of those,
/// only the ones that an inherited visibility list names.
Result<> add_devices(pb::NodeInfo& node, const DeviceOptions& options);

/// The list that says which GPUs a process sees, if there is one. HIP's outweighs CUDA's.
std::optional<std::string> visible_gpus(const Environment& environment);
/// Replaces that list, under each name that it has.
void show_gpus(Environment& environment, const std::string& ids);

// These two change this process's variables, for children that are not given an allocation. Call
// them before any thread starts.

/// Makes the list name exactly the node's GPUs, if it has any.
void export_gpus(const pb::NodeInfo& node);
/// Does so only where Slurm has left lists under which HIP would find no GPU.
Result<> mend_amd_lists();

}  // namespace troupe
