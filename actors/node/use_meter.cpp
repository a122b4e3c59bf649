#include "actors/node/use_meter.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>

#include <ctime>
#include "actors/base/system_files.hpp"
#include "actors/base/text.hpp"
#include "actors/process/memory_guard.hpp"
#include "actors/process/process_tree.hpp"

namespace troupe {
namespace {

double thread_cpu_seconds() {
  timespec time{};
  std::ignore = ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

/// Its `hardware_id` is its folder in the compute driver, which names its part in the display
/// driver.
std::optional<pb::NodeUse::Gpu> amd_use(const pb::Device& device) {
  const Path folder =
      system_root() /
      fmt::format("sys/class/drm/renderD{}/device",
                  number_after(kernel_text(Path(device.hardware_id()) / "properties"),
                               "drm_render_minor "));
  const auto figure = [&](const char* file) { return parse_number(kernel_text(folder / file)); };
  const std::optional<double> busy = figure("gpu_busy_percent");
  if (!busy) {
    return std::nullopt;
  }
  pb::NodeUse::Gpu gpu;
  gpu.set_busy(static_cast<float>(*busy / 100));
  gpu.set_memory(static_cast<std::uint64_t>(figure("mem_info_vram_used").value_or(0)));
  gpu.set_capacity(static_cast<std::uint64_t>(figure("mem_info_vram_total").value_or(0)));
  return gpu;
}

}  // namespace

std::optional<pb::NodeUse::Gpu> UseMeter::nvidia_use(const pb::Device& device) {
  const Nvml& nvml = nvml_ ? *nvml_ : nvml_.emplace();
  void* handle = nullptr;
  // As nvmlMemory_t: total, free and used.
  std::array<std::uint64_t, 3> memory{};
  if (nvml.call("nvmlDeviceGetHandleByUUID", device.hardware_id().c_str(), &handle) != 0 ||
      nvml.call("nvmlDeviceGetMemoryInfo", handle, memory.data()) != 0) {
    return std::nullopt;
  }
  pb::NodeUse::Gpu gpu;
  gpu.set_capacity(memory[0]);
  gpu.set_memory(memory[2]);
  // As nvmlUtilization_t, whose first is the cores' percentage. A MIG slice has none.
  if (std::array<unsigned, 2> rates{};
      nvml.call("nvmlDeviceGetUtilizationRates", handle, rates.data()) == 0) {
    gpu.set_busy(static_cast<float>(rates[0]) / 100);
  }
  return gpu;
}

pb::NodeUse UseMeter::measure(const pb::NodeInfo& node) {
  constexpr int rest_factor = 100;
  constexpr Duration longest_rest = 1min;
  const Instant now = Clock::now();
  if (now < next_) {
    return latest_;
  }
  const double own_seconds = thread_cpu_seconds();
  std::vector<pid_t> tree = descendants_of(::getpid());
  tree.insert(tree.begin(), ::getpid());
  latest_.Clear();
  latest_.set_memory(memory_of(tree, true));
  const double before = std::exchange(cpu_seconds_, cpu_seconds_of(tree));
  if (const std::optional<Instant> last = std::exchange(measured_, now)) {
    latest_.set_cpus(
        static_cast<float>(std::max(0.0, cpu_seconds_ - before) / to_seconds(now - *last)));
  }
  const std::chrono::duration<double> cost(thread_cpu_seconds() - own_seconds);
  next_ = now + std::min(longest_rest, std::chrono::duration_cast<Duration>(rest_factor * cost));

  for (int place = 0; place < node.devices_size(); ++place) {
    const pb::Device& device = node.devices(place);
    // One that was only declared cannot be asked.
    if (device.hardware_id().empty() || device.type() == pb::Device::TPU) {
      continue;
    }
    if (auto gpu = device.type() == pb::Device::AMD ? amd_use(device) : nvidia_use(device)) {
      gpu->set_device(place);
      *latest_.add_gpus() = *gpu;
    }
  }
  return latest_;
}

bool differs_visibly(const pb::NodeUse& one, const pb::NodeUse& other, const pb::NodeInfo& node) {
  const auto apart = [](auto first, auto second, auto whole) {
    constexpr double least_share = 0.05;
    return std::abs(static_cast<double>(first) - static_cast<double>(second)) >
           least_share * static_cast<double>(whole);
  };
  return (one.memory() == 0) != (other.memory() == 0) ||
         apart(one.cpus(), other.cpus(), std::max(node.cpus(), 2.0)) ||
         apart(one.memory(), other.memory(), node.memory()) ||
         !std::ranges::equal(one.gpus(), other.gpus(), [&](const auto& first, const auto& second) {
           return !apart(first.busy(), second.busy(), 1) &&
                  !apart(first.memory(), second.memory(), first.capacity());
         });
}

}  // namespace troupe
