#pragma once

#include <Random123/philox.h>

#include <array>
#include <cstdint>

namespace troupe {

/// Each use of randomness has its own stream, so that adding one changes no other.
enum class Stream : std::uint8_t {
  noise_table,
  perturbation,
  initial_parameters,
  evaluation_seed,
  episode,
  report_episode,
  corpus_item,
  validation_seed,
  scoring_seed,
  search,
};

/// 128 random bits that depend on the arguments alone.
inline std::array<std::uint32_t, 4> draw(std::uint64_t seed, Stream stream, std::uint32_t a = 0,
                                         std::uint32_t b = 0, std::uint32_t c = 0) {
  const r123::Philox4x32::key_type key{
      {static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32)}};
  const auto bits = r123::Philox4x32()({{a, b, c, static_cast<std::uint32_t>(stream)}}, key);
  return {bits[0], bits[1], bits[2], bits[3]};
}

/// A seed for user code. 31 bits suit every library's idea of one.
inline std::uint32_t draw_seed(std::uint64_t seed, Stream stream, std::uint32_t a,
                               std::uint32_t b = 0) {
  return draw(seed, stream, a, b)[0] >> 1;
}

}  // namespace troupe
