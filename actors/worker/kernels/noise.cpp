#include "actors/worker/kernels/noise.hpp"

#include <algorithm>

#include "actors/base/embed.hpp"
#include "actors/worker/kernels/kernels.hpp"

TROUPE_EMBED(troupe_noise_table, "noise-table-1.bin");

namespace troupe::noise {

std::span<const std::int16_t> table() {
  return {reinterpret_cast<const std::int16_t*>(troupe_noise_table), table_size + block_size};
}

Term block(std::uint64_t seed, Stream stream, std::uint64_t generation, std::size_t index,
           std::size_t block_index, float scale) {
  const auto bits =
      draw(seed, stream, static_cast<std::uint32_t>(generation), static_cast<std::uint32_t>(index),
           static_cast<std::uint32_t>(block_index));
  const float factor = scale * unit;
  return {table().data() + bits[0] % table_size, (bits[1] & 1U) != 0 ? -factor : factor};
}

void add_initial(std::uint64_t seed, std::size_t index, float scale, std::span<float> values) {
  for (std::size_t start = 0; start < values.size(); start += block_size) {
    const auto part = values.subspan(start, std::min(block_size, values.size() - start));
    kernels::perturb(part.data(),
                     block(seed, Stream::initial_parameters, 0, index, start / block_size, scale),
                     part);
  }
}

}  // namespace troupe::noise
