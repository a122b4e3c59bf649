#pragma once

// Asks drivers and the kernel which accelerators this machine has.

#include <string>
#include <vector>

namespace troupe {

struct FoundDevice {
  /// Empty if it cannot be used. It still has its number.
  std::string kind;
  /// As a visibility list may name it.
  std::string uuid = {};
  /// As in pb::Device.
  std::string hardware_id = {};
  /// An NVIDIA GPU in MIG mode can be used only through its slices, and may have none.
  bool partitioned = false;
  std::vector<FoundDevice> slices = {};
};

/// In the order of the numbers that visibility lists use.
using FoundDevices = std::vector<FoundDevice>;

FoundDevices find_nvidia_gpus();
FoundDevices find_amd_gpus();
FoundDevices find_tpu_chips();

}  // namespace troupe
