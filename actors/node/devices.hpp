#pragma once

#include <string>

#include "messages/wire.pb.h"
#include "troupe/error.hpp"

namespace troupe {

/// `[KIND:]N` as the flags give it, or empty to look.
struct DeviceOptions {
  std::string gpus;
  std::string tpus;
};

/// Adds the devices that this process may use: those that it finds or is told of, and of those,
/// only the ones that an inherited visibility list names.
Result<> add_devices(pb::NodeInfo& node, const DeviceOptions& options);

}  // namespace troupe
