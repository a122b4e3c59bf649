#include "actors/process/memory_guard.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "actors/base/machine.hpp"
#include "actors/base/system_files.hpp"
#include "actors/base/text.hpp"
#include "actors/process/process_tree.hpp"

namespace troupe {
namespace {

bool set(const Path& file, const std::string& value) {
  const auto fd = open_file(file, O_WRONLY);
  return fd && write_all(fd->get(), value);
}

/// Empty unless the cgroup counts them, as each version does in a file of its own.
std::optional<std::uint64_t> memory_kills_in(const Path& cgroup) {
  for (const char* file : {"memory.events", "memory.oom_control"}) {
    if (const std::string text = kernel_text(cgroup / file); contains(text, "oom_kill ")) {
      return number_after(text, "oom_kill ");
    }
  }
  return std::nullopt;
}

}  // namespace

std::uint64_t memory_of(const std::vector<pid_t>& processes, bool proportional) {
  std::uint64_t kibibytes = 0;
  for (const pid_t pid : processes) {
    std::string text = proportional ? kernel_text(fmt::format("/proc/{}/smaps_rollup", pid)) : "";
    if (contains(text, "Pss_Anon:")) {
      kibibytes += number_after(text, "Pss_Anon:") + number_after(text, "Pss_Shmem:");
    } else {
      text = kernel_text(fmt::format("/proc/{}/status", pid));
      kibibytes += number_after(text, "RssAnon:") + number_after(text, "RssShmem:");
    }
  }
  return kibibytes << 10;
}

Path claim_memory_cgroup() {
  const std::vector<Path> cgroups = own_cgroups("memory");
  Path own = cgroups.empty() ? Path() : cgroups.front();
  if (environment_variable("TROUPE_CGROUPS") == "off" || ::access(own.c_str(), W_OK) != 0) {
    return {};
  }
  if (!path_exists(own / "cgroup.subtree_control")) {
    return path_exists(own / "memory.limit_in_bytes") ? own : Path();
  }
  // Version 2 hands controllers down only from a cgroup that holds no process.
  const bool alone = kernel_text(own / "cgroup.procs") == std::to_string(::getpid());
  if (alone && kernel_text(own / "cgroup.controllers").find("memory") != std::string::npos) {
    ::mkdir((own / "node").c_str(), 0755);
    if (set(own / "node/cgroup.procs", "0") && set(own / "cgroup.subtree_control", "+memory")) {
      return own;
    }
  }
  return {};
}

std::uint64_t usable_memory() {
  auto bytes =
      static_cast<double>(::sysconf(_SC_PHYS_PAGES)) * static_cast<double>(::sysconf(_SC_PAGESIZE));
  for (const Path& cgroup : own_cgroups("memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      bytes = std::min(bytes, parse_number(kernel_text(cgroup / file)).value_or(bytes));
    }
  }
  return static_cast<std::uint64_t>(bytes);
}

std::uint64_t memory_kills_nearby() {
  for (const Path& cgroup : own_cgroups("memory")) {
    if (const auto kills = memory_kills_in(cgroup)) {
      return *kills;
    }
  }
  return number_after(kernel_text(system_root() / "proc/vmstat"), "oom_kill ");
}

std::uint64_t private_memory_of(pid_t process) {
  return number_after(kernel_text(fmt::format("/proc/{}/status", process)), "RssAnon:") << 10;
}

MemoryGuard::MemoryGuard(std::uint64_t limit, const Path& parent_cgroup) : limit_(limit) {
  const Path cgroup = parent_cgroup / fmt::format("troupe-{}", ::getpid());
  // A keeper that was killed may have left one of this name.
  if (parent_cgroup.empty() || (::rmdir(cgroup.c_str()), ::mkdir(cgroup.c_str(), 0755)) != 0) {
    return;
  }
  cgroup_ = cgroup;
  const std::string bytes = std::to_string(limit);
  if (set(cgroup / "memory.max", bytes) || set(cgroup / "memory.limit_in_bytes", bytes)) {
    // Swapping would turn a clear failure into a crawl.
    set(cgroup / "memory.swap.max", "0");
    set(cgroup / "memory.swappiness", "0");
    entrance_ = open_file(cgroup / "cgroup.procs", O_WRONLY).value_or(Fd());
  }
}

MemoryGuard::~MemoryGuard() {
  entrance_.close();
  ::rmdir(cgroup_.c_str());
}

bool MemoryGuard::exceeded() const {
  if (entrance_) {
    return memory_kills_in(cgroup_).value_or(0) > 0;
  }
  const std::vector<pid_t> tree = descendants_of(::getpid());
  return memory_of(tree, false) > limit_ && memory_of(tree, true) > limit_;
}

}  // namespace troupe
