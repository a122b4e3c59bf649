#pragma once

#include <sys/types.h>

#include <vector>

namespace troupe {

std::vector<pid_t> children_of(pid_t parent);
/// Parents come before their children.
std::vector<pid_t> descendants_of(pid_t ancestor);
/// Whether a signal has suspended the process, or one below it.
bool is_frozen(pid_t process);
/// Whether the process has ended, or it or a descendant has begun to exit, which closes its files.
bool is_dying(pid_t process);

}  // namespace troupe
