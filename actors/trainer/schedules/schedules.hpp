#pragma once

#include "troupe/registry.hpp"

namespace troupe {

/// WarmupLR, WarmupDecayLR, WarmupCosineLR, LRRangeTest and OneCycle.
void register_deepspeed_schedules(Registry& registry);
/// StepLR, ExponentialLR, CosineAnnealingLR, CosineAnnealingWarmRestarts and ReduceLROnPlateau.
void register_pytorch_schedules(Registry& registry);
/// Those of the former that cycle.
void register_pytorch_cycles(Registry& registry);
void register_python_schedule(Registry& registry);
void register_actor_schedule(Registry& registry);

}  // namespace troupe
