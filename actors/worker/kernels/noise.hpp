#pragma once

// Perturbations are never stored or sent. Each is a function of (seed, generation, pair): for every
// block of coordinates, Philox picks a place and a sign in one fixed table of normal deviates.

#include <cstddef>
#include <cstdint>
#include <span>

#include "actors/base/seeds.hpp"

namespace troupe::noise {

inline constexpr std::size_t table_size = std::size_t{1} << 20;
inline constexpr std::size_t block_size = 4096;
/// A table entry times this is a standard normal deviate.
inline constexpr float unit = 1.0F / 4096;

/// The table, followed by a repeat of its first block so that no block has to wrap around.
std::span<const std::int16_t> table();

/// `block_size` entries, and what to multiply each by.
struct Term {
  const std::int16_t* entries;
  float factor;
};

/// One block of vector number `index`, whose deviates have the standard deviation `scale`.
Term block(std::uint64_t seed, Stream stream, std::uint64_t generation, std::size_t index,
           std::size_t block_index, float scale);

/// Adds normal deviates that depend on `seed` and `index` to `values`, for initial parameters.
void add_initial(std::uint64_t seed, std::size_t index, float scale, std::span<float> values);

}  // namespace troupe::noise
