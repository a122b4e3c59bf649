#pragma once

#include "troupe/registry.hpp"

namespace troupe {

/// The driver of a Python script's run. It holds the TaskTable, and ends when that has no more to
/// do.
inline constexpr const char* task_manager_type = "troupe.python";

void register_task_manager(Registry& registry);

}  // namespace troupe
