#pragma once

#include <sys/types.h>

#include <vector>

namespace troupe {

std::vector<pid_t> children_of(pid_t parent);
/// Parents come before their children.
std::vector<pid_t> descendants_of(pid_t ancestor);

}  // namespace troupe
