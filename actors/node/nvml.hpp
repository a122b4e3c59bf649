#pragma once

#include <dlfcn.h>
#include <fmt/core.h>

#include <string>

namespace troupe {

/// NVIDIA's management library, which comes with the driver. While it is open, the driver refuses
/// to reset or to partition a GPU.
class Nvml {
public:
  Nvml() : library_(::dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL)) {
    if (library_ == nullptr) {
      trouble_ = ::dlerror();
    } else if (const int code = call("nvmlInit_v2"); code != 0) {
      trouble_ = fmt::format("nvmlInit gave error {}; try nvidia-smi", code);
    }
  }
  ~Nvml() { call("nvmlShutdown"); }
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;

  /// Why it cannot be used, or nothing if it can.
  [[nodiscard]] const std::string& trouble() const { return trouble_; }

  /// Returns 0 on success. An old driver lacks some functions.
  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    void* function = trouble_.empty() ? ::dlsym(library_, name) : nullptr;
    return function == nullptr ? -1
                               : reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  }

private:
  void* library_;
  std::string trouble_;
};

}  // namespace troupe
