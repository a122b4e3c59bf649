#pragma once

#include "actors/base/registry.hpp"

namespace troupe {

/// Runs the command that the arguments name, with these parts, and ends the process.
[[noreturn]] void run_command_line(int argc, char** argv, const Registry& registry);

}  // namespace troupe
