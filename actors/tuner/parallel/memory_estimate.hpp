#pragma once

#include "actors/tuner/parallel/layout.hpp"

namespace troupe {

/// In MiB, on the fullest device, for mixed-precision training with Adam. It leaves out buffers and
/// fragmentation, so a layout that it rules out cannot fit. The model needs a `hidden_size`.
double estimate_memory(const Layout& layout, const pb::HybridParams& params);

}  // namespace troupe
