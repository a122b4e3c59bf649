#pragma once

// Shares a pass over a long vector among threads. Each coordinate is computed by itself, so the
// bits do not depend on how many there are.

#include <cstddef>
#include <functional>
#include <span>

namespace troupe {

/// Calls `work(offset, share)` for shares that cover `values`. Each starts on a block of the noise.
void in_shares(std::size_t threads, std::span<float> values,
               const std::function<void(std::size_t, std::span<float>)>& work);

}  // namespace troupe
