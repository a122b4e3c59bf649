#include "actors/node/devices.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "actors/base/files.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"

namespace troupe {
namespace {

using Type = pb::Device::Type;

struct Found {
  std::string kind;
  std::string uuid = {};
};

using Finds = std::vector<Found>;

/// Tests put stand-ins for /dev and /sys elsewhere.
Path system_root() { return environment_variable("TROUPE_DEVICE_ROOT").value_or("/"); }

std::optional<std::string> variable_even_if_empty(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? std::nullopt : std::optional<std::string>(value);
}

Finds find_nvidia() {
  void* library = ::dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  const auto call = [&]<class... Arguments>(const char* name, Arguments... arguments) {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(library, name));
    return function != nullptr && function(arguments...) == 0;
  };
  Finds found;
  if (library == nullptr || !call("nvmlInit_v2")) {
    return found;
  }
  unsigned count = 0;
  call("nvmlDeviceGetCount_v2", &count);
  for (unsigned index = 0; index < std::min(count, max_devices_per_node); ++index) {
    void* device = nullptr;
    constexpr unsigned size = 96;
    std::array<char, size + 1> name{};
    std::array<char, size + 1> uuid{};
    // One that cannot be opened keeps its number, and has no kind.
    const bool usable = call("nvmlDeviceGetHandleByIndex_v2", index, &device) &&
                        call("nvmlDeviceGetName", device, name.data(), size) &&
                        call("nvmlDeviceGetUUID", device, uuid.data(), size);
    const std::string kind = kind_name(name.data());
    found.push_back({!usable || kind.starts_with("nvidia") ? kind : "nvidia-" + kind, uuid.data()});
  }
  call("nvmlShutdown");
  return found;
}

/// The numbers that follow `prefix` in the names of a folder's entries, in order.
std::vector<unsigned> numbered(const Path& folder, const std::string& prefix) {
  std::vector<unsigned> numbers;
  for (const std::string& name : matching_files(folder, prefix + "[0-9]*")) {
    if (const auto number = parse_number(name.substr(prefix.size()))) {
      numbers.push_back(static_cast<unsigned>(*number));
    }
  }
  std::ranges::sort(numbers);
  return numbers;
}

/// From the kernel driver's own list, which has the CPUs too.
Finds find_amd() {
  const Path nodes = system_root() / "sys/class/kfd/kfd/topology/nodes";
  Finds found;
  for (const unsigned node :
       path_exists(system_root() / "dev/kfd") ? numbered(nodes, "") : std::vector<unsigned>()) {
    const std::string text =
        read_file(nodes / std::to_string(node) / "properties", 1 << 16).value_or("");
    if (number_after(text, "simd_count ") > 0) {
      const std::uint64_t version = number_after(text, "gfx_target_version ");
      found.push_back(
          {fmt::format("amd-gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100)});
    }
  }
  // The runtime applies this list first, and numbers what is left afresh.
  if (const auto list = variable_even_if_empty("ROCR_VISIBLE_DEVICES"); list && !found.empty()) {
    Finds left;
    for (const std::string& id : split(*list, ',')) {
      const double index = parse_number(id).value_or(0);
      if (index >= 0 && index < static_cast<double>(found.size())) {
        left.push_back(found[static_cast<std::size_t>(index)]);
      }
    }
    return left;
  }
  return found;
}

Finds find_tpus() {
  std::size_t count = numbered(system_root() / "dev", "accel").size();
  // Anything can be passed through VFIO, so only Google's devices count.
  for (const unsigned group :
       count > 0 ? std::vector<unsigned>() : numbered(system_root() / "dev/vfio", "")) {
    const Path devices = system_root() / fmt::format("sys/kernel/iommu_groups/{}/devices", group);
    const auto is_google = [&](const std::string& vendor) {
      return trim(read_file(devices / vendor, 100).value_or("")) == "0x1ae0";
    };
    count += std::ranges::any_of(matching_files(devices, "*/vendor"), is_google) ? 1 : 0;
  }
  const std::string type = environment_variable("TPU_ACCELERATOR_TYPE").value_or("");
  const std::string version = type.substr(0, type.find('-'));
  return {count, {kind_name("tpu-" + (version == "v5litepod" ? "v5e" : version))}};
}

Result<std::optional<std::string>> visibility_list(Type type) {
  if (type == pb::Device::TPU) {
    return variable_even_if_empty("TPU_VISIBLE_CHIPS");
  }
  const auto cuda = variable_even_if_empty("CUDA_VISIBLE_DEVICES");
  const auto hip =
      type == pb::Device::AMD ? variable_even_if_empty("HIP_VISIBLE_DEVICES") : std::nullopt;
  if (hip && cuda && hip != cuda) {
    return bad_input("HIP_VISIBLE_DEVICES is {} but CUDA_VISIBLE_DEVICES is {}; unset one",
                     quote(*hip), quote(*cuda));
  }
  return hip ? hip : cuda;
}

pb::Device make_device(Type type, const std::string& kind, const std::string& id) {
  pb::Device device;
  device.set_type(type);
  device.set_kind(kind);
  device.set_id(id);
  return device;
}

/// As with CUDA, the list ends at its first entry that names no device. With `trusted`, an entry
/// need not name one that was found.
std::vector<pb::Device> listed_devices(Type type, const Finds& found, const std::string& list,
                                       bool trusted) {
  std::vector<pb::Device> devices;
  for (const std::string& entry : split(list == "NoDevFiles" ? "" : list, ',')) {
    const std::string id(trim(entry));
    const auto index = parse_number(id);
    auto match = std::ranges::find_if(found, [&](const Found& one) {
      return index ? static_cast<double>(&one - found.data()) == *index : one.uuid.starts_with(id);
    });
    // A MIG instance has a UUID of its own.
    match = id.starts_with("MIG-") ? found.begin() : match;
    if (id.empty() || index.value_or(0) < 0 || (match == found.end() && !trusted) ||
        std::ranges::count(devices, id, &pb::Device::id) > 0) {
      break;
    }
    devices.push_back(make_device(type, match == found.end() ? "" : match->kind, id));
  }
  return devices;
}

Result<> add_type(pb::NodeInfo& node, Type type, const Finds& found,
                  const std::optional<pb::Devices>& told) {
  const auto list = TRY(visibility_list(type));
  std::vector<pb::Device> devices =
      listed_devices(type, found, list.value_or(""), told.has_value());
  const std::size_t count = told ? told->count() : found.size();
  for (std::size_t index = 0; !list && index < count; ++index) {
    if (told || !found[index].kind.empty()) {
      devices.push_back(
          make_device(type, index < found.size() ? found[index].kind : "", std::to_string(index)));
    }
  }
  if (told && devices.size() < count) {
    return bad_input("--{} offers {}, but this process may see only {}",
                     type == pb::Device::TPU ? "tpus" : "gpus", count, quote(list.value_or("")));
  }
  devices.resize(told ? count : devices.size());
  for (pb::Device& device : devices) {
    if ((told && told->has_kind()) || device.kind().empty()) {
      device.set_kind(told && told->has_kind() ? told->kind()
                                               : lower_case(pb::Device::Type_Name(type)));
    }
    *node.add_devices() = std::move(device);
  }
  if (type == pb::Device::TPU) {
    node.set_all_devices(!list && devices.size() >= found.size());
  } else {
    node.set_pci_order(!list);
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
  const Finds nvidia = find_nvidia();
  const Finds amd = nvidia.empty() ? find_amd() : Finds();
  const std::string kind = gpus ? gpus->kind() : "";
  const bool is_amd = !amd.empty() || kind.starts_with("amd") || kind.starts_with("gfx") ||
                      kind.starts_with("mi2") || kind.starts_with("mi3");
  TRY(add_type(node, is_amd ? pb::Device::AMD : pb::Device::NVIDIA, is_amd ? amd : nvidia, gpus));
  TRY(add_type(node, pb::Device::TPU, find_tpus(), tpus));
  if (static_cast<unsigned>(node.devices_size()) > max_devices_per_node) {
    return bad_input("a node may offer {} devices; choose some with --gpus and --tpus",
                     max_devices_per_node);
  }
  return {};
}

}  // namespace troupe
