#include "actors/process/process_tree.hpp"

#include <algorithm>
#include <cstdlib>

#include <unistd.h>
#include <csignal>
#include <set>
#include <thread>
#include "actors/base/files.hpp"
#include "actors/base/text.hpp"

namespace troupe {
namespace {

/// Fields of /proc/PID/stat, counted from the process's name.
enum StatField : std::uint8_t {
  stat_state = 1,
  stat_parent = 2,
  stat_session = 4,
  stat_flags = 7,
  /// The first of four: its own ticks as a user and in the kernel, and then its children's.
  stat_ticks = 12,
  stat_threads = 18,
  stat_start = 20
};

/// Empty if the process has gone.
std::vector<std::string> stat_of(pid_t process) {
  // "PID (NAME) STATE PARENT ...", where the name may hold anything.
  const std::string stat = read_file(fmt::format("/proc/{}/stat", process), 4096).value_or("");
  std::vector<std::string> fields = split(stat.substr(stat.rfind(')') + 1), ' ');
  return fields.size() > stat_start ? fields : std::vector<std::string>();
}

/// It has ended, and only its parent's `wait` is missing.
bool is_zombie(const std::vector<std::string>& stat) {
  return stat[stat_state] == "Z" && stat[stat_threads] == "1";
}

std::vector<pid_t> all_processes() {
  std::vector<pid_t> all;
  for (const std::string& name : matching_files("/proc", "[1-9]*")) {
    all.push_back(static_cast<pid_t>(parse_number(name).value_or(0)));
  }
  return all;
}

/// For a kernel that keeps no lists of children.
std::vector<pid_t> search_all_processes(pid_t parent) {
  std::vector<pid_t> children = all_processes();
  std::erase_if(children, [parent](pid_t process) {
    const std::vector<std::string> stat = stat_of(process);
    return stat.empty() || stat[stat_parent] != std::to_string(parent);
  });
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

double cpu_seconds_of(const std::vector<pid_t>& processes) {
  double ticks = 0;
  for (const pid_t process : processes) {
    const std::vector<std::string> stat = stat_of(process);
    for (std::size_t field = 0; field < 4 && !stat.empty(); ++field) {
      ticks += parse_number(stat[stat_ticks + field]).value_or(0);
    }
  }
  return ticks / static_cast<double>(::sysconf(_SC_CLK_TCK));
}

std::string mark_of_keeper(pid_t keeper) {
  const std::vector<std::string> stat = stat_of(keeper);
  return fmt::format("TROUPE_KEEPER={}-{}", keeper, stat.empty() ? "" : stat[stat_start]);
}

void end_strays(pid_t keeper) {
  const std::string mark = mark_of_keeper(keeper) + '\0';
  // By id and start. One that is dying no longer shows its environment.
  std::set<std::pair<pid_t, std::string>> doomed;
  for (bool any = true; std::exchange(any, false); std::this_thread::sleep_for(5ms)) {
    for (const pid_t process : all_processes()) {
      const std::vector<std::string> stat = stat_of(process);
      if (stat.empty() || is_zombie(stat) || process == keeper) {
        continue;
      }
      const bool is_stray =
          doomed.contains({process, stat[stat_start]}) ||
          stat[stat_session] == std::to_string(keeper) ||
          contains(read_file(fmt::format("/proc/{}/environ", process), 1 << 22).value_or(""), mark);
      // Another user's process, such as one under sudo, cannot be ended from here.
      if (is_stray && ::kill(process, SIGKILL) == 0) {
        doomed.emplace(process, stat[stat_start]);
        any = true;
      }
    }
  }
}

bool is_frozen(pid_t process) {
  std::vector<pid_t> tree = descendants_of(process);
  tree.push_back(process);
  return std::ranges::any_of(tree, [](pid_t pid) {
    const std::vector<std::string> stat = stat_of(pid);
    return !stat.empty() && stat[stat_state] == "T";
  });
}

bool is_dying(pid_t process) {
  // PF_EXITING among the flags.
  constexpr std::uint64_t exiting = 4;
  std::vector<pid_t> tree = descendants_of(process);
  tree.push_back(process);
  return std::ranges::any_of(tree, [&](pid_t pid) {
    const std::vector<std::string> stat = stat_of(pid);
    if (stat.empty()) {
      return pid == process;
    }
    // A child that its parent never waits for may have been dead for hours.
    const bool long_dead = pid != process && is_zombie(stat);
    return !long_dead && (std::strtoull(stat[stat_flags].c_str(), nullptr, 10) & exiting) != 0;
  });
}

}  // namespace troupe
