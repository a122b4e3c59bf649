#pragma once

#include <cstdint>

#include "actors/base/files.hpp"

namespace troupe {

/// From now on a crash of this process prints a backtrace to stderr. It also writes the crashing
/// thread's actor to `note`, where `culprit_in` finds it.
void handle_crashes(Fd note);

/// Names the user's actor that this thread is running, or none with 0.
void blame_crashes_on(std::uint64_t actor);

/// 0 if the process has not crashed in an actor's code.
std::uint64_t culprit_in(const Fd& note);

}  // namespace troupe
