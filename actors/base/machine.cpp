#include "actors/base/machine.hpp"

#include <pwd.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <thread>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include "actors/base/files.hpp"
#include "actors/base/system_files.hpp"
#include "actors/base/text.hpp"

namespace troupe {
namespace {

/// How many CPUs' time the cgroup may use, if it has a limit.
std::optional<double> cpu_quota_of(const Path& cgroup) {
  // Version 2 has "QUOTA PERIOD" in one file. For no limit, the quota is "max", or -1 in version 1.
  std::vector<std::string> words = split(kernel_text(cgroup / "cpu.max"), ' ');
  if (words.size() != 2) {
    words = {kernel_text(cgroup / "cpu.cfs_quota_us"), kernel_text(cgroup / "cpu.cfs_period_us")};
  }
  const double quota = parse_number(words[0]).value_or(0);
  const double period = parse_number(words[1]).value_or(0);
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

}  // namespace

Environment current_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    environment.emplace_back(*entry);
  }
  return environment;
}

std::optional<std::string> variable_in(const Environment& environment, std::string_view name) {
  const std::string prefix = std::string(name) + '=';
  for (const std::string& entry : environment) {
    if (entry.starts_with(prefix)) {
      return entry.substr(prefix.size());
    }
  }
  return std::nullopt;
}

void unset_variable(Environment& environment, std::string_view name) {
  const std::string prefix = std::string(name) + '=';
  std::erase_if(environment, [&](const std::string& entry) { return entry.starts_with(prefix); });
}

void set_variable(Environment& environment, std::string_view name, std::string_view value) {
  std::string entry = fmt::format("{}={}", name, value);
  unset_variable(environment, name);
  environment.push_back(std::move(entry));
}

void set_default_variable(Environment& environment, std::string_view name, std::string_view value) {
  if (!variable_in(environment, name)) {
    set_variable(environment, name, value);
  }
}

Workplace workplace_in(const Path& folder) { return {folder, current_environment(), {}, {}}; }

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

unsigned usable_cpus() {
  cpu_set_t mask;
  unsigned cpus = ::sched_getaffinity(0, sizeof mask, &mask) == 0
                      ? static_cast<unsigned>(CPU_COUNT(&mask))
                      : std::thread::hardware_concurrency();
  for (const Path& cgroup : own_cgroups("cpu")) {
    if (const auto quota = cpu_quota_of(cgroup); quota && *quota < cpus) {
      cpus = static_cast<unsigned>(std::ceil(*quota));
    }
  }
  return std::max(cpus, 1U);
}

void expire_unused(const Path& folder) {
  constexpr auto longest_unused = std::chrono::days(30);
  for (const std::string& name : matching_files(folder, "*")) {
    std::error_code error;
    const auto changed = std::filesystem::last_write_time(folder / name, error);
    if (!error && std::filesystem::file_time_type::clock::now() - changed > longest_unused) {
      const Fd file = open_file(folder / name, O_RDONLY).value_or(Fd());
      if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
        remove_tree(folder / name);
      }
    }
  }
}

void expire_siblings(const Path& used) {
  ::utimensat(AT_FDCWD, used.c_str(), nullptr, 0);
  // The lock lasts as long as this process does.
  ::flock(open_file(used, O_RDONLY).value_or(Fd()).release(), LOCK_SH | LOCK_NB);
  expire_unused(used.parent_path());
}

std::uint64_t descriptor_limit() {
  rlimit limit = {};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

Path cache_folder() {
  const std::string home = environment_variable("HOME").value_or("");
  return Path(environment_variable("XDG_CACHE_HOME").value_or(home + "/.cache")) / "troupe";
}

double wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "localhost";
}

std::string user_name() {
  passwd entry = {};
  passwd* found = nullptr;
  std::array<char, 4096> buffer{};
  ::getpwuid_r(::geteuid(), &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? found->pw_name : fmt::format("uid{}", ::geteuid());
}

}  // namespace troupe
