#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "troupe/workplace.hpp"

namespace troupe {

Environment current_environment();
void set_variable(Environment& environment, std::string_view name, std::string_view value);
/// Leaves a variable alone if it is set.
void set_default_variable(Environment& environment, std::string_view name, std::string_view value);
void unset_variable(Environment& environment, std::string_view name);
std::optional<std::string> variable_in(const Environment& environment, std::string_view name);

/// For running a tool in `folder`, with this process's environment.
Workplace workplace_in(const Path& folder);

/// A variable of this process, unless it is unset or empty.
std::optional<std::string> environment_variable(const char* name);

/// The CPUs that this process may use, given its affinity mask and its cgroup's quota.
unsigned usable_cpus();

/// In seconds since 1970, for people to read.
double wall_time();

/// This user's folder for files that can be made again.
Path cache_folder();
/// Deletes what is in the folder, has not changed for 30 days, and is in no process's use.
void expire_unused(const Path& folder);
/// Marks `used` as in this process's use, and does that for the folder that holds it.
void expire_siblings(const Path& used);

/// How many descriptors this process may have open.
std::uint64_t descriptor_limit();

std::string host_name();
std::string user_name();

}  // namespace troupe
