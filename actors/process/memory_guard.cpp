#include "actors/process/memory_guard.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/process/process_tree.hpp"

namespace troupe {
namespace {

std::string content_of(const Path& file) { return read_file(file, 1 << 16).value_or(""); }

bool set(const Path& file, const std::string& value) {
  const auto fd = open_file(file, O_WRONLY);
  return fd && write_all(fd->get(), value);
}

Path own_cgroup() {
  Path unified;
  for (const std::string& line : split(content_of("/proc/self/cgroup"), '\n')) {
    const std::string path = line.substr(line.find(':', line.find(':') + 1) + 1);
    if (contains(line, ":memory:")) {
      return "/sys/fs/cgroup/memory" + path;
    }
    unified = line.starts_with("0::") ? Path("/sys/fs/cgroup" + path) : unified;
  }
  return unified;
}

/// The processes' memory that the kernel cannot reclaim. `proportional` counts shared pages once,
/// and is slower.
std::uint64_t memory_of(const std::vector<pid_t>& processes, bool proportional) {
  std::uint64_t kibibytes = 0;
  for (const pid_t pid : processes) {
    std::string text = proportional ? content_of(fmt::format("/proc/{}/smaps_rollup", pid)) : "";
    if (contains(text, "Pss_Anon:")) {
      kibibytes += number_after(text, "Pss_Anon:") + number_after(text, "Pss_Shmem:");
    } else {
      text = content_of(fmt::format("/proc/{}/status", pid));
      kibibytes += number_after(text, "RssAnon:") + number_after(text, "RssShmem:");
    }
  }
  return kibibytes << 10;
}

}  // namespace

Path claim_memory_cgroup() {
  Path own = own_cgroup();
  if (environment_variable("TROUPE_CGROUPS") == "off" || ::access(own.c_str(), W_OK) != 0) {
    return {};
  }
  if (!path_exists(own / "cgroup.subtree_control")) {
    return path_exists(own / "memory.limit_in_bytes") ? own : Path();
  }
  // Version 2 hands controllers down only from a cgroup that holds no process.
  const bool alone = trim(content_of(own / "cgroup.procs")) == std::to_string(::getpid());
  if (alone && content_of(own / "cgroup.controllers").find("memory") != std::string::npos) {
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
  for (Path cgroup = own_cgroup(); cgroup.string().starts_with("/sys/fs/cgroup");
       cgroup = cgroup.parent_path()) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      bytes = std::min(bytes, parse_number(trim(content_of(cgroup / file))).value_or(bytes));
    }
  }
  return static_cast<std::uint64_t>(bytes);
}

std::uint64_t private_memory_of(pid_t process) {
  return number_after(content_of(fmt::format("/proc/{}/status", process)), "RssAnon:") << 10;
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
    return number_after(
               content_of(cgroup_ / "memory.events") + content_of(cgroup_ / "memory.oom_control"),
               "oom_kill ") > 0;
  }
  const std::vector<pid_t> tree = descendants_of(::getpid());
  return memory_of(tree, false) > limit_ && memory_of(tree, true) > limit_;
}

}  // namespace troupe
