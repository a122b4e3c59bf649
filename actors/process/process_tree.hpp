#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace troupe {

std::vector<pid_t> children_of(pid_t parent);
/// Parents come before their children.
std::vector<pid_t> descendants_of(pid_t ancestor);

/// The CPU time of these processes, and of the children that they have waited for.
double cpu_seconds_of(const std::vector<pid_t>& processes);

/// The NAME=VALUE that a keeper adds to its programs' environments.
std::string mark_of_keeper(pid_t keeper);
/// Kills what is left of a dead keeper's tree, and returns once it is gone. That is every process
/// with its mark or in its session. The keeper must not have been waited for yet, so that no other
/// has its id.
void end_strays(pid_t keeper);
/// Whether a signal has suspended the process, or one below it.
bool is_frozen(pid_t process);
/// Whether the process has ended, or it or a descendant has begun to exit, which closes its files.
bool is_dying(pid_t process);

}  // namespace troupe
