// Answers as NVIDIA's management library would for three GPUs, of which the last is of another
// kind. With NVML_MIG, the second is cut into two slices. It also has two calls of CUDA's driver.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

struct Device {
  const char* name;
  const char* uuid;
};

constexpr unsigned gpus = 3;
constexpr int not_initialised = 3;
constexpr int not_found = 6;

std::array<Device, gpus + 2> devices{{{"NVIDIA A100-SXM4-80GB", "GPU-0e5c1a7-0000"},
                                      {"NVIDIA A100-SXM4-80GB", "GPU-1e5c1a7-0000"},
                                      {"Tesla T4", "GPU-2e5c1a7-0000"},
                                      {"NVIDIA A100-SXM4-80GB MIG 1g.10gb", "MIG-a"},
                                      {"NVIDIA A100-SXM4-80GB MIG 3g.40gb", "MIG-b"}}};

pid_t initialised_in = 0;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int nvmlInit_v2() { return std::getenv("NVML_FAILS") != nullptr ? 9 : 0; }
int nvmlShutdown() { return 0; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = gpus;
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device** device) {
  *device = &devices.at(index);
  return 0;
}

int nvmlDeviceGetName(const Device* device, char* name, unsigned size) {
  return std::snprintf(name, size, "%s", device->name) < 0 ? 1 : 0;
}

/// Each test has GPUs of its own, so that tests that run side by side do not wait for each other.
int nvmlDeviceGetUUID(const Device* device, char* uuid, unsigned size) {
  const char* mark = std::getenv("TROUPE_TEST_MARK");
  return std::snprintf(uuid, size, "%s%s", device->uuid, mark != nullptr ? mark : "") < 0 ? 1 : 0;
}

int nvmlDeviceGetMigMode(const Device* device, unsigned* mode, unsigned* pending_mode) {
  *mode = *pending_mode = device == &devices[1] && std::getenv("NVML_MIG") != nullptr ? 1 : 0;
  return 0;
}

int nvmlDeviceGetMaxMigDeviceCount(const Device* /*device*/, unsigned* count) {
  *count = 7;
  return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(const Device* /*device*/, unsigned index, Device** slice) {
  if (index != 0 && index != 2) {
    return not_found;
  }
  *slice = &devices.at(gpus + (index / 2));
  return 0;
}

int nvmlDeviceGetHandleByUUID(const char* uuid, Device** device) {
  auto* found = std::ranges::find_if(
      devices, [uuid](const Device& one) { return std::string_view(uuid).starts_with(one.uuid); });
  *device = found;
  return found == devices.end() ? not_found : 0;
}

/// Each has 80 GiB, and uses one more of them than the one before.
int nvmlDeviceGetMemoryInfo(const Device* device, std::array<std::uint64_t, 3>* memory) {
  const auto used = static_cast<std::uint64_t>(device - devices.data() + 1);
  *memory = {std::uint64_t{80} << 30, (80 - used) << 30, used << 30};
  return 0;
}

int nvmlDeviceGetUtilizationRates(const Device* device, std::array<unsigned, 2>* rates) {
  *rates = {device == devices.data() ? 87U : 0U, 5};
  return 0;
}

/// It fails in a process that was forked after it.
int cuInit(unsigned /*flags*/) {
  initialised_in = initialised_in == 0 ? ::getpid() : initialised_in;
  return initialised_in == ::getpid() ? 0 : not_initialised;
}

int cuDeviceGetCount(int* count) {
  *count = gpus;
  return initialised_in == ::getpid() ? 0 : not_initialised;
}
}
// NOLINTEND(readability-identifier-naming)
