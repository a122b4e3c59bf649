#include "actors/node/devices.hpp"

#include <algorithm>
#include <cstdlib>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/node/device_discovery.hpp"

namespace troupe {
namespace {

using Type = pb::Device::Type;

constexpr const char* cuda_list = "CUDA_VISIBLE_DEVICES";
constexpr const char* hip_list = "HIP_VISIBLE_DEVICES";
constexpr const char* rocr_list = "ROCR_VISIBLE_DEVICES";

std::optional<std::string> variable_even_if_empty(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? std::nullopt : std::optional<std::string>(value);
}

/// The device that an entry of a list names, by its number or by the start of its UUID. Or null.
const FoundDevice* named_device(const FoundDevices& found, const std::string& id) {
  const auto number = parse_number(id);
  for (const FoundDevice& one : found) {
    if (number ? static_cast<double>(&one - found.data()) == *number : one.uuid.starts_with(id)) {
      return &one;
    }
    if (const FoundDevice* slice = number ? nullptr : named_device(one.slices, id)) {
      return slice;
    }
  }
  return nullptr;
}

/// ROCm applies its own list first, and numbers what is left afresh for HIP's.
FoundDevices amd_gpus_left() {
  FoundDevices found = find_amd_gpus();
  const auto list = variable_even_if_empty(rocr_list);
  if (!list) {
    return found;
  }
  FoundDevices left;
  for (const std::string& id : split(*list, ',')) {
    const FoundDevice* gpu = named_device(found, std::string(trim(id)));
    if (gpu == nullptr) {
      break;
    }
    left.push_back(*gpu);
  }
  return left;
}

/// Slurm may put one list into the variables of all vendors. It means the machine's numbers in
/// each, so for AMD it must not be applied twice.
bool repeats_rocr_list(const std::optional<std::string>& list) {
  return list && !list->empty() && list == variable_even_if_empty(rocr_list);
}

Result<std::optional<std::string>> visibility_list(Type type, const FoundDevices& found) {
  if (type == pb::Device::TPU) {
    return variable_even_if_empty("TPU_VISIBLE_CHIPS");
  }
  const auto list = [&](const char* name) {
    const auto value = variable_even_if_empty(name);
    const bool applied = type == pb::Device::AMD && !found.empty() && repeats_rocr_list(value);
    return applied ? std::nullopt : value;
  };
  const auto cuda = list(cuda_list);
  const auto hip = type == pb::Device::AMD ? list(hip_list) : std::nullopt;
  if (hip && cuda && hip != cuda) {
    return bad_input("{} is {} but {} is {}; unset one", hip_list, quote(*hip), cuda_list,
                     quote(*cuda));
  }
  return hip ? hip : cuda;
}

/// Adds the device under that id, or its slices if it is partitioned.
void add_device(std::vector<pb::Device>& devices, Type type, const FoundDevice& found,
                const std::string& id) {
  for (const FoundDevice& slice : found.slices) {
    if (!slice.kind.empty()) {
      add_device(devices, type, slice, slice.uuid);
    }
  }
  if (!found.partitioned) {
    pb::Device& device = devices.emplace_back();
    device.set_type(type);
    device.set_kind(found.kind);
    device.set_id(id);
    device.set_hardware_id(found.hardware_id);
  }
}

/// Once any GPU is partitioned, CUDA's numbers are no longer NVML's.
bool needs_uuids(const FoundDevices& found) {
  return std::ranges::any_of(found, &FoundDevice::partitioned);
}

/// As with CUDA, the list ends at its first entry that names no device. With `trusted`, an entry
/// need not name one that was found.
std::vector<pb::Device> listed_devices(Type type, const FoundDevices& found,
                                       const std::string& list, bool trusted) {
  std::vector<pb::Device> devices;
  std::vector<std::string> seen;
  for (const std::string& entry : split(list == "NoDevFiles" ? "" : list, ',')) {
    const std::string id(trim(entry));
    const FoundDevice* named = named_device(found, id);
    // NVML may not show a user the slices, and old drivers name them in another way.
    const bool is_slice = id.starts_with("MIG-") && !found.empty();
    if (id.empty() || id.starts_with('-') || (named == nullptr && !trusted && !is_slice) ||
        std::ranges::count(seen, id) > 0) {
      break;
    }
    seen.push_back(id);
    if (named == nullptr) {
      add_device(devices, type, is_slice ? FoundDevice{"nvidia-mig", id, id} : FoundDevice(), id);
    } else {
      add_device(devices, type, *named, needs_uuids(found) ? named->uuid : id);
    }
  }
  return devices;
}

/// Those that can be used, and then made-up ones until there are `least`.
std::vector<pb::Device> unlisted_devices(Type type, const FoundDevices& found, std::size_t least) {
  std::vector<pb::Device> devices;
  for (std::size_t index = 0; index < found.size() || devices.size() < least; ++index) {
    if (index >= found.size()) {
      add_device(devices, type, {}, std::to_string(index));
    } else if (const FoundDevice& one = found[index]; !one.kind.empty()) {
      add_device(devices, type, one, needs_uuids(found) ? one.uuid : std::to_string(index));
    }
  }
  return devices;
}

/// Whether the numbers of an inherited list count by PCI address, as those of nvidia-smi and of
/// Slurm do. CUDA's own default puts the fastest GPU first.
Result<bool> counts_by_address(const FoundDevices& found, const std::vector<pb::Device>& listed) {
  const std::string order = environment_variable("CUDA_DEVICE_ORDER").value_or("PCI_BUS_ID");
  const auto has_number = [](const pb::Device& gpu) { return parse_number(gpu.id()).has_value(); };
  if (order != "PCI_BUS_ID" && std::ranges::any_of(listed, has_number) &&
      std::ranges::adjacent_find(found, std::not_equal_to(), &FoundDevice::kind) != found.end()) {
    return bad_input(
        "CUDA_DEVICE_ORDER is {} and the GPUs differ, so the numbers in {} could mean any of "
        "them; list UUIDs, or unset CUDA_DEVICE_ORDER",
        quote(order), cuda_list);
  }
  return order == "PCI_BUS_ID";
}

Result<> add_type(pb::NodeInfo& node, Type type, const FoundDevices& found,
                  const std::optional<pb::Devices>& told) {
  const auto list = TRY(visibility_list(type, found));
  const std::size_t count = told ? told->count() : 0;
  std::vector<pb::Device> devices = list ? listed_devices(type, found, *list, told.has_value())
                                         : unlisted_devices(type, found, count);
  if (told && devices.size() < count) {
    return bad_input("--{} offers {}, but this process may see only {}",
                     type == pb::Device::TPU ? "tpus" : "gpus", count, quote(list.value_or("")));
  }
  devices.resize(told ? count : devices.size());
  const bool pci_order =
      type == pb::Device::NVIDIA && (!list || TRY(counts_by_address(found, devices)));
  for (pb::Device& device : devices) {
    if ((told && told->has_kind()) || device.kind().empty()) {
      device.set_kind(told && told->has_kind() ? told->kind()
                                               : lower_case(pb::Device::Type_Name(type)));
    }
    *node.add_devices() = std::move(device);
  }
  if (type == pb::Device::TPU) {
    node.set_all_devices(!list && devices.size() >= found.size());
  } else if (type == pb::Device::NVIDIA) {
    node.set_pci_order(pci_order);
  }
  if (told && told->has_topology() && node.topology().empty()) {
    node.set_topology(told->topology());
  }
  return {};
}

Result<std::optional<pb::Devices>> read_flag(std::string_view name, const std::string& text) {
  auto devices = parse_devices(text);
  if (!text.empty() && (!devices || devices->count() > max_devices_per_node)) {
    return bad_input("--{} must be N or KIND:N, with N at most {}, not {}", name,
                     max_devices_per_node, quote(text));
  }
  return devices;
}

}  // namespace

Result<> add_devices(pb::NodeInfo& node, const DeviceOptions& options) {
  const auto gpus = TRY(read_flag("gpus", options.gpus));
  const auto tpus = TRY(read_flag("tpus", options.tpus));
  const FoundDevices nvidia = find_nvidia_gpus();
  const FoundDevices amd = nvidia.empty() ? amd_gpus_left() : FoundDevices();
  const std::string kind = gpus ? gpus->kind() : "";
  const bool is_amd = !amd.empty() || kind.starts_with("amd") || kind.starts_with("gfx") ||
                      kind.starts_with("mi2") || kind.starts_with("mi3");
  TRY(add_type(node, is_amd ? pb::Device::AMD : pb::Device::NVIDIA, is_amd ? amd : nvidia, gpus));
  TRY(add_type(node, pb::Device::TPU, find_tpu_chips(), tpus));
  if (static_cast<unsigned>(node.devices_size()) > max_devices_per_node) {
    return bad_input("a node may offer {} devices; choose some with --gpus and --tpus",
                     max_devices_per_node);
  }
  return {};
}

std::optional<std::string> visible_gpus(const Environment& environment) {
  const auto hip = variable_in(environment, hip_list);
  return hip && !hip->empty() ? hip : variable_in(environment, cuda_list);
}

void show_gpus(Environment& environment, const std::string& ids) {
  set_variable(environment, cuda_list, ids);
  if (!variable_in(environment, hip_list).value_or("").empty()) {
    set_variable(environment, hip_list, ids);
  }
}

void export_gpus(const pb::NodeInfo& node) {
  pb::Allocation all;
  all.set_pci_order(node.pci_order());
  for (const pb::Device& device : node.devices()) {
    if (device.type() != pb::Device::TPU) {
      *all.add_devices() = device;
    }
  }
  if (all.devices().empty()) {
    return;
  }
  Environment confined = current_environment();
  confine(confined, all);
  for (const char* name : {cuda_list, hip_list, "CUDA_DEVICE_ORDER"}) {
    const auto value = variable_in(confined, name);
    value ? ::setenv(name, value->c_str(), 1) : ::unsetenv(name);
  }
}

Result<> mend_amd_lists() {
  if (repeats_rocr_list(visible_gpus(current_environment()))) {
    if (const FoundDevices gpus = amd_gpus_left(); !gpus.empty()) {
      pb::NodeInfo node;
      TRY(add_type(node, pb::Device::AMD, gpus, std::nullopt));
      export_gpus(node);
    }
  }
  return {};
}

}  // namespace troupe
