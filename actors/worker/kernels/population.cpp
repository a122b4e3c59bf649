#include "actors/worker/kernels/population.hpp"

#include <algorithm>
#include <vector>

#include "actors/worker/kernels/kernels.hpp"
#include "actors/worker/kernels/sharing.hpp"

namespace troupe {

std::uint32_t Population::seed(std::size_t index) const {
  const std::size_t group = group_of(first_ + index, generation_.parameters.antithetic);
  return draw_seed(generation_.seed, Stream::evaluation_seed,
                   static_cast<std::uint32_t>(generation_.number),
                   static_cast<std::uint32_t>(group));
}

void Population::fill(std::size_t index, std::size_t offset, std::span<float> out) const {
  const Parameters& parameters = generation_.parameters;
  const std::size_t candidate = first_ + index;
  const std::size_t direction = parameters.antithetic ? candidate / 2 : candidate;
  const float scale =
      parameters.antithetic && candidate % 2 == 1 ? -parameters.sigma : parameters.sigma;
  while (!out.empty()) {
    const std::size_t within = offset % noise::block_size;
    const std::size_t count = std::min(out.size(), noise::block_size - within);
    const noise::Term term =
        noise::block(generation_.seed, Stream::perturbation, generation_.number, direction,
                     offset / noise::block_size, scale);
    if (parameters.spread) {
      fill_spread(term, offset, out.first(count));
    } else {
      kernels::perturb(parameters.values->data() + offset, {term.entries + within, term.factor},
                       out.first(count));
    }
    offset += count;
    out = out.subspan(count);
  }
}

void Population::fill_spread(noise::Term term, std::size_t offset, std::span<float> out) const {
  const std::vector<float>& center = *generation_.parameters.values;
  const std::vector<float>& spread = *generation_.parameters.spread;
  if (spread.size() == center.size()) {
    term.entries += offset % noise::block_size;
    kernels::perturb_scaled(center.data() + offset, spread.data() + offset, term, out);
    return;
  }
  // A whole matrix is kept only for vectors that fit in one block.
  for (std::size_t i = 0; i < out.size(); ++i) {
    const float* row = spread.data() + (offset + i) * center.size();
    double sum = 0;
    for (std::size_t j = 0; j < center.size(); ++j) {
      sum += static_cast<double>(row[j]) * term.entries[j];
    }
    out[i] = center[offset + i] + static_cast<float>(sum) * term.factor;
  }
}

void NoiseDirections::read(std::uint64_t generation, std::size_t index,
                           std::span<double> out) const {
  for (std::size_t start = 0; start < out.size(); start += noise::block_size) {
    const noise::Term term =
        noise::block(seed_, Stream::perturbation, generation, index, start / noise::block_size, 1);
    for (std::size_t i = 0; i < std::min(noise::block_size, out.size() - start); ++i) {
      out[start + i] = term.entries[i] * static_cast<double>(term.factor);
    }
  }
}

void NoiseDirections::combine(std::uint64_t generation, std::span<const float> weights,
                              std::size_t offset, std::span<float> out) const {
  in_shares(threads_, out, [&](std::size_t before, std::span<float> share) {
    std::vector<noise::Term> terms(weights.size());
    for (std::size_t start = 0; start < share.size(); start += noise::block_size) {
      for (std::size_t index = 0; index < weights.size(); ++index) {
        terms[index] = noise::block(seed_, Stream::perturbation, generation, index,
                                    (offset + before + start) / noise::block_size, weights[index]);
      }
      kernels::sum_terms(terms,
                         share.subspan(start, std::min(noise::block_size, share.size() - start)));
    }
  });
}

}  // namespace troupe
