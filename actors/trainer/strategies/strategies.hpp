#pragma once

#include <cstddef>

#include "troupe/registry.hpp"

namespace troupe {

/// With state beyond an optimizer's, more parameters than this would not fit in a checkpoint.
inline constexpr std::size_t max_dimension_with_state = 32'000'000;

/// For a strategy whose candidates are antithetic.
inline Result<> check_pairs(std::size_t population) {
  return population % 2 == 0
             ? Result<>()
             : bad_setting("population",
                           "must be even, as evaluations come in antithetic pairs; try {}",
                           population + 1);
}

void register_gradient_strategy(Registry& registry);
void register_ars(Registry& registry);
void register_snes(Registry& registry);
void register_cma_es(Registry& registry);

}  // namespace troupe
