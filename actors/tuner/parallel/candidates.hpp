#pragma once

#include <span>

#include "actors/tuner/parallel/layout.hpp"

namespace troupe {

struct Machines {
  std::uint32_t nodes;
  std::uint32_t devices_per_node;
};

/// Those that pass every rule but that of memory, with mp outermost. If none does, the error names
/// the rule. Its key is below the params.
Result<std::vector<Layout>> list_layouts(const pb::HybridParams& params, Machines machines);

/// Leaves those that fit a device, if its size is given. `estimates` outweigh Troupe's own.
Result<> keep_fitting(std::vector<Layout>& layouts, const pb::HybridParams& params,
                      std::span<const double> estimates);

/// Moves the matches of `schedule_prior` to the front, those of its first pattern foremost.
Result<> prioritise(std::span<Layout> layouts, const pb::HybridParams& params);

/// For `need_baseline`: first the layouts that need the least memory.
void safest_first(std::span<Layout> layouts);

}  // namespace troupe
