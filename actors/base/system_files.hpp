#pragma once

// Where the kernel describes this machine, and this process's limits.

#include <string>
#include <vector>

#include "actors/base/files.hpp"

namespace troupe {

/// The folder that has /dev, /proc and /sys. Tests put stand-ins for them elsewhere.
Path system_root();

/// The text of one of the kernel's small files, without blank space around it. Empty if there is
/// no such file.
std::string kernel_text(const Path& file);

/// The folder of this process's cgroup for a controller such as `cpu`, and then those above it.
/// The limits of all of them apply. A container may have only the last, as its own.
std::vector<Path> own_cgroups(const std::string& controller);

}  // namespace troupe
