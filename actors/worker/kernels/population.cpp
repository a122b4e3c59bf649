#include "actors/worker/kernels/population.hpp"

#include <algorithm>
#include <vector>

#include "actors/worker/kernels/kernels.hpp"

namespace troupe {

std::uint32_t Population::seed(std::size_t index) const {
  const auto bits = draw(generation_.seed, Stream::evaluation_seed,
                         static_cast<std::uint32_t>(generation_.number),
                         static_cast<std::uint32_t>((first_ + index) / 2));
  // 31 bits suit every library's idea of a seed.
  return bits[0] >> 1;
}

void Population::fill(std::size_t index, std::size_t offset, std::span<float> out) const {
  const std::size_t evaluation = first_ + index;
  const float scale = evaluation % 2 == 0 ? generation_.sigma : -generation_.sigma;
  while (!out.empty()) {
    const std::size_t within = offset % noise::block_size;
    const std::size_t count = std::min(out.size(), noise::block_size - within);
    noise::Term term = noise::block(generation_.seed, Stream::perturbation, generation_.number,
                                    evaluation / 2, offset / noise::block_size, scale);
    term.entries += within;
    kernels::perturb(generation_.center.data() + offset, term, out.first(count));
    offset += count;
    out = out.subspan(count);
  }
}

void combine_noise(std::uint64_t seed, std::uint64_t generation, std::span<const float> weights,
                   std::span<float> out) {
  std::vector<noise::Term> terms(weights.size());
  for (std::size_t start = 0; start < out.size(); start += noise::block_size) {
    for (std::size_t pair = 0; pair < weights.size(); ++pair) {
      terms[pair] = noise::block(seed, Stream::perturbation, generation, pair,
                                 start / noise::block_size, weights[pair]);
    }
    kernels::sum_terms(terms, out.subspan(start, std::min(noise::block_size, out.size() - start)));
  }
}

}  // namespace troupe
