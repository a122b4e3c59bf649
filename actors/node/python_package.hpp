#pragma once

#include "actors/base/files.hpp"

namespace troupe {

/// Writes the `troupe` package of apps/python, which the program carries, into `folder`.
Result<> unpack_python_package(const Path& folder);

}  // namespace troupe
