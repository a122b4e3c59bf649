#include "actors/process/device_claims.hpp"

#include <fmt/format.h>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/net/sockets.hpp"

namespace troupe {

DeviceClaims::DeviceClaims(std::vector<std::string> devices) : devices_(std::move(devices)) {
  // A run inside a job or a task sees only devices that have been claimed for it already.
  if (environment_variable("TROUPE_DEVICE").value_or("cpu") != "cpu") {
    devices_.clear();
  }
}

bool DeviceClaims::take(std::size_t device) {
  if (device >= devices_.size() || devices_[device].empty() || held_.contains(device)) {
    return true;
  }
  Result<LocalSocket> claim =
      listen_locally(fmt::format("troupe-device-{:016x}", fingerprint(devices_[device])));
  if (claim) {
    held_.emplace(device, std::move(claim->fd));
  }
  return claim.has_value();
}

void DeviceClaims::keep_only(const std::set<std::size_t>& devices) {
  std::erase_if(held_, [&](const auto& entry) { return !devices.contains(entry.first); });
}

}  // namespace troupe
