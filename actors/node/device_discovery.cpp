#include "actors/node/device_discovery.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <map>

#include "actors/base/machine.hpp"
#include "actors/base/system_files.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/node/nvml.hpp"

namespace troupe {
namespace {

constexpr std::string_view google_vendor = "0x1ae0";

/// Of a GPU or of a slice.
FoundDevice describe_nvidia(const Nvml& nvml, void* device) {
  constexpr unsigned size = 96;
  std::array<char, size + 1> name{};
  std::array<char, size + 1> uuid{};
  if (nvml.call("nvmlDeviceGetName", device, name.data(), size) != 0 ||
      nvml.call("nvmlDeviceGetUUID", device, uuid.data(), size) != 0) {
    return {};
  }
  const std::string kind = kind_name(name.data());
  return {kind.starts_with("nvidia") ? kind : "nvidia-" + kind, uuid.data(), uuid.data()};
}

void add_slices(const Nvml& nvml, void* device, FoundDevice& gpu) {
  unsigned mode = 0;
  unsigned pending_mode = 0;
  unsigned places = 0;
  gpu.partitioned =
      nvml.call("nvmlDeviceGetMigMode", device, &mode, &pending_mode) == 0 && mode != 0;
  if (gpu.partitioned) {
    nvml.call("nvmlDeviceGetMaxMigDeviceCount", device, &places);
  }
  // Any of the places may be empty.
  for (unsigned place = 0; place < std::min(places, max_devices_per_node); ++place) {
    if (void* slice = nullptr;
        nvml.call("nvmlDeviceGetMigDeviceHandleByIndex", device, place, &slice) == 0) {
      gpu.slices.push_back(describe_nvidia(nvml, slice));
    }
  }
}

/// The entries of a folder whose names are `prefix` and a number, in the order of those numbers.
std::vector<Path> numbered(const Path& folder, const std::string& prefix) {
  std::map<double, Path> entries;
  for (const std::string& name : matching_files(folder, prefix + "[0-9]*")) {
    if (const auto number = parse_number(name.substr(prefix.size()))) {
      entries.emplace(*number, folder / name);
    }
  }
  std::vector<Path> paths(entries.size());
  std::ranges::transform(entries, paths.begin(), [](const auto& entry) { return entry.second; });
  return paths;
}

/// The folders of Google's devices among the PCI devices in `folder`.
std::vector<Path> google_devices(const Path& folder) {
  std::vector<Path> devices;
  for (const std::string& vendor : matching_files(folder, "*/vendor")) {
    if (kernel_text(folder / vendor) == google_vendor) {
      devices.push_back((folder / vendor).parent_path());
    }
  }
  return devices;
}

/// Such as `v5e`. Empty if nothing says that this machine has TPUs.
std::string tpu_version() {
  if (const auto type = environment_variable("TPU_ACCELERATOR_TYPE")) {
    return replace_all(type->substr(0, type->find('-')), "v5litepod", "v5e");
  }
  // Every machine in Google's cloud has other devices of that vendor, such as its network card.
  const std::map<std::string, std::string> versions{{"0x0027", "v3"},  {"0x005e", "v4"},
                                                    {"0x0062", "v5p"}, {"0x0063", "v5e"},
                                                    {"0x006f", "v6e"}, {"0x0076", "tpu7x"}};
  for (const Path& device : google_devices(system_root() / "sys/bus/pci/devices")) {
    if (const auto known = versions.find(kernel_text(device / "device")); known != versions.end()) {
      const bool is_v2 =
          known->second == "v3" && kernel_text(device / "subsystem_device") == "0x004e";
      return is_v2 ? "v2" : known->second;
    }
  }
  return "";
}

}  // namespace

FoundDevices find_nvidia_gpus() {
  const Nvml nvml;
  if (const std::string& trouble = nvml.trouble(); !trouble.empty()) {
    if (path_exists(system_root() / "dev/nvidiactl")) {
      spdlog::warn("this machine has NVIDIA's driver, but its GPUs cannot be listed: {}", trouble);
    }
    return {};
  }
  unsigned count = 0;
  nvml.call("nvmlDeviceGetCount_v2", &count);
  FoundDevices found(std::min(count, max_devices_per_node));
  for (unsigned index = 0; index < found.size(); ++index) {
    if (void* device = nullptr; nvml.call("nvmlDeviceGetHandleByIndex_v2", index, &device) == 0) {
      found[index] = describe_nvidia(nvml, device);
      add_slices(nvml, device, found[index]);
    }
  }
  return found;
}

FoundDevices find_amd_gpus() {
  FoundDevices found;
  if (!path_exists(system_root() / "dev/kfd")) {
    return found;
  }
  // The kernel driver's list has the CPUs too, and each part of a partitioned GPU by itself.
  for (const Path& node : numbered(system_root() / "sys/class/kfd/kfd/topology/nodes", "")) {
    if (const std::string text = kernel_text(node / "properties");
        number_after(text, "simd_count ") > 0) {
      const std::uint64_t version = number_after(text, "gfx_target_version ");
      found.push_back(
          {fmt::format("amd-gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100),
           fmt::format("GPU-{:016x}", number_after(text, "unique_id ")), node});
    }
  }
  return found;
}

FoundDevices find_tpu_chips() {
  std::vector<Path> files = numbered(system_root() / "dev", "accel");
  const std::vector<Path> groups = numbered(system_root() / "dev/vfio", "");
  const std::string version = files.empty() && groups.empty() ? "" : tpu_version();
  // Other makers' accelerators have such files too, and anything can be passed through VFIO.
  if (files.empty() || version.empty()) {
    files.clear();
    std::ranges::copy_if(groups, std::back_inserter(files), [](const Path& group) {
      const Path groups_folder = system_root() / "sys/kernel/iommu_groups";
      return !google_devices(groups_folder / group.filename() / "devices").empty();
    });
  }
  FoundDevices found;
  for (const Path& file : files) {
    found.push_back({kind_name("tpu-" + version), "", file});
  }
  return found;
}

}  // namespace troupe
