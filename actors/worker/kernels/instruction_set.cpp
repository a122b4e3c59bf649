#include "actors/worker/kernels/instruction_set.hpp"

namespace troupe::kernels {

InstructionSet best_instruction_set() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("sse4.2")) {
    return InstructionSet::baseline;
  }
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2")) {
    return InstructionSet::sse4;
  }
  return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                 __builtin_cpu_supports("avx512bw")
             ? InstructionSet::avx512
             : InstructionSet::avx2;
#else
  return InstructionSet::baseline;
#endif
}

InstructionSet& instruction_set() {
  static InstructionSet chosen = best_instruction_set();
  return chosen;
}

}  // namespace troupe::kernels
