#pragma once

#include "troupe/registry.hpp"

namespace troupe {

/// `sgd` and `adam`.
void register_optimizers(Registry& registry);

}  // namespace troupe
