#pragma once

#include <cstdint>

#include "actors/base/files.hpp"

namespace troupe {

/// From now on a crash of this process prints a backtrace to stderr. It also writes the crashing
/// thread's actor to `note`, where `culprit_in` finds it.
void handle_crashes(Fd note);

/// A library that was loaded from memory has a path that ends with this process. A core file will
/// have `origin` in its place, so that a debugger finds the symbols there.
void name_in_core_files(void* library, const std::string& origin);

/// Names the user's actor that this thread is running, or none with 0.
void blame_crashes_on(std::uint64_t actor);

/// 0 if the process has not crashed in an actor's code.
std::uint64_t culprit_in(const Fd& note);

}  // namespace troupe
