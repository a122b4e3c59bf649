#include "actors/process/process_tree.hpp"

#include <algorithm>
#include <cstdlib>

#include "actors/base/files.hpp"
#include "actors/base/text.hpp"

namespace troupe {
namespace {

/// For a kernel that keeps no lists of children.
std::vector<pid_t> search_all_processes(pid_t parent) {
  std::vector<pid_t> children;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
    const auto pid = parse_number(entry.path().filename().string());
    // "PID (NAME) STATE PARENT ...", where the name may hold anything.
    const std::string stat = pid ? read_file(entry.path() / "stat", 4096).value_or("") : "";
    const std::size_t name_end = stat.rfind(") ");
    if (pid && name_end != std::string::npos &&
        std::strtol(stat.c_str() + name_end + 3, nullptr, 10) == parent) {
      children.push_back(static_cast<pid_t>(*pid));
    }
  }
  return children;
}

}  // namespace

std::vector<pid_t> children_of(pid_t parent) {
  static const bool listed = path_exists("/proc/thread-self/children");
  if (!listed) {
    return search_all_processes(parent);
  }
  std::vector<pid_t> children;
  std::error_code error;
  for (std::filesystem::directory_iterator thread(fmt::format("/proc/{}/task", parent), error), end;
       !error && thread != end; thread.increment(error)) {
    for (const std::string& word :
         split(read_file(thread->path() / "children", 1 << 24).value_or(""), ' ')) {
      if (const auto pid = parse_number(word)) {
        children.push_back(static_cast<pid_t>(*pid));
      }
    }
  }
  return children;
}

std::vector<pid_t> descendants_of(pid_t ancestor) {
  constexpr std::size_t most = 100'000;
  std::vector<pid_t> found = children_of(ancestor);
  for (std::size_t next = 0; next < found.size() && found.size() < most; ++next) {
    const std::vector<pid_t> children = children_of(found[next]);
    found.insert(found.end(), children.begin(), children.end());
  }
  return found;
}

bool is_frozen(pid_t process) {
  std::vector<pid_t> tree = descendants_of(process);
  tree.push_back(process);
  return std::ranges::any_of(tree, [](pid_t pid) {
    const std::string stat = read_file(fmt::format("/proc/{}/stat", pid), 4096).value_or("");
    const std::size_t name_end = stat.rfind(") ");
    return name_end != std::string::npos && stat[name_end + 2] == 'T';
  });
}

bool is_dying(pid_t process) {
  // Fields of /proc/PID/stat, counted from the process's name; and PF_EXITING among the flags.
  constexpr std::size_t flags = 7;
  constexpr std::size_t threads = 18;
  constexpr std::uint64_t exiting = 4;
  std::vector<pid_t> tree = descendants_of(process);
  tree.push_back(process);
  return std::ranges::any_of(tree, [&](pid_t pid) {
    const std::string stat = read_file(fmt::format("/proc/{}/stat", pid), 4096).value_or("");
    const std::vector<std::string> fields = split(stat.substr(stat.rfind(')') + 1), ' ');
    if (fields.size() <= threads) {
      return pid == process;
    }
    // A child that its parent never waits for may have been dead for hours.
    const bool long_dead = pid != process && fields[1] == "Z" && fields[threads] == "1";
    return !long_dead && (std::strtoull(fields[flags].c_str(), nullptr, 10) & exiting) != 0;
  });
}

}  // namespace troupe
