#pragma once

#include "troupe/registry.hpp"

namespace troupe {

/// `llvm_inlining`.
void register_inlining_objective(Registry& registry);

}  // namespace troupe
