#include "actors/base/system_files.hpp"

#include <algorithm>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"

namespace troupe {

Path system_root() { return environment_variable("TROUPE_DEVICE_ROOT").value_or("/"); }

std::string kernel_text(const Path& file) {
  return std::string(trim(read_file(file, 1 << 16).value_or("")));
}

std::vector<Path> own_cgroups(const std::string& controller) {
  std::vector<Path> folders;
  // Each line is NUMBER:CONTROLLERS:PATH. That of version 2 names no controller, and has all that
  // no line of version 1 has taken.
  for (const std::string& line : split(kernel_text(system_root() / "proc/self/cgroup"), '\n')) {
    const std::size_t first = line.find(':') + 1;
    const std::size_t second = line.find(':', first);
    const std::vector<std::string> names = split(line.substr(first, second - first), ',');
    if (std::ranges::count(names, controller) == 0 && !(names.empty() && folders.empty())) {
      continue;
    }
    const Path top = system_root() / "sys/fs/cgroup";
    folders = {names.empty() ? top : top / controller};
    for (const Path& name : Path(line.substr(second + 1)).relative_path()) {
      folders.push_back(folders.back() / name);
    }
  }
  std::ranges::reverse(folders);
  return folders;
}

}  // namespace troupe
