// Answers as NVIDIA's management library would for three GPUs, of which the last is of another
// kind.

#include <array>
#include <cstdio>
#include <cstdlib>

namespace {

std::array<unsigned, 3> devices{0, 1, 2};

unsigned number_of(const void* device) { return *static_cast<const unsigned*>(device); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int nvmlInit_v2() { return std::getenv("NVML_FAILS") != nullptr ? 9 : 0; }
int nvmlShutdown() { return 0; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = devices.size();
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device) {
  *device = &devices.at(index);
  return 0;
}

int nvmlDeviceGetName(void* device, char* name, unsigned size) {
  return std::snprintf(name, size, "%s",
                       number_of(device) < 2 ? "NVIDIA A100-SXM4-80GB" : "Tesla T4") < 0
             ? 1
             : 0;
}

int nvmlDeviceGetUUID(void* device, char* uuid, unsigned size) {
  return std::snprintf(uuid, size, "GPU-%ue5c1a7-0000", number_of(device)) < 0 ? 1 : 0;
}
}
// NOLINTEND(readability-identifier-naming)
