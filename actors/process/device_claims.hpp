#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "actors/base/files.hpp"

namespace troupe {

/// Keeps runs that share a machine, but no coordinator, off each other's devices.
///
/// A claim is a local socket that is named after the device. Any user can take a name that is free,
/// it needs no folder that all may write to, and it goes with its process however that ends.
class DeviceClaims {
public:
  /// Devices are then named by their places in this list of hardware ids.
  explicit DeviceClaims(std::vector<std::string> devices = {});

  /// False if another process has the device. One without a hardware id is always free.
  bool take(std::size_t device);
  void keep_only(const std::set<std::size_t>& devices);

private:
  std::vector<std::string> devices_;
  std::map<std::size_t, Fd> held_;
};

}  // namespace troupe
