#pragma once

// Chooses among the versions of a kernel that Highway has compiled. Highway's own dispatch needs
// its shared library, which spends 4 ms on calibrating a timer at the start of every process.

#include <cstdint>
#include <type_traits>

namespace troupe::kernels {

enum class InstructionSet : std::uint8_t { baseline, sse4, avx2, avx512 };

InstructionSet best_instruction_set();
/// The best, unless a test has lowered it.
InstructionSet& instruction_set();

/// A version is null if it has not been compiled, as on another architecture.
template <class Kernel>
Kernel choose(Kernel baseline, std::type_identity_t<Kernel> sse4, std::type_identity_t<Kernel> avx2,
              std::type_identity_t<Kernel> avx512) {
  const InstructionSet set = instruction_set();
  if (set >= InstructionSet::avx512 && avx512 != nullptr) {
    return avx512;
  }
  if (set >= InstructionSet::avx2 && avx2 != nullptr) {
    return avx2;
  }
  return set >= InstructionSet::sse4 && sse4 != nullptr ? sse4 : baseline;
}

}  // namespace troupe::kernels

#define TROUPE_DISPATCH(kernel)                                                  \
  troupe::kernels::choose(&HWY_STATIC_DISPATCH(kernel), HWY_CHOOSE_SSE4(kernel), \
                          HWY_CHOOSE_AVX2(kernel), HWY_CHOOSE_AVX3(kernel))
