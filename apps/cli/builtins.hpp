#pragma once

#include "troupe/registry.hpp"

namespace troupe {

/// A registry of every part that comes with Troupe.
Registry builtin_parts();

}  // namespace troupe
