#include "apps/inlining/features.hpp"

#include <algorithm>

namespace troupe::inlining {

// These vary at most call sites. A rare feature, such as a switch's cost, gets no steady gradient,
// so its weight wanders, and then ruins the odd module that has it.
std::vector<std::string> standard_features() {
  return {"last_call",    std::string(cost_feature),  "callee_users",
          "call_penalty", "is_multiple_blocks",       "simplified_instructions",
          "caller_users", "caller_basic_block_count", "is_callee_avail_external"};
}

Feature Feature::named(std::string_view name) {
  // Most of the gain is here. An inline function is dropped once its last call is inlined, which
  // the stock inliner counts on only for static ones. Clang counts one more user for a function
  // that is not static.
  if (name == "last_call") {
    return {{"callee_users", "callee_users"},
            [](std::int64_t users, std::int64_t) -> std::int64_t { return users <= 2 ? 1 : 0; }};
  }
  // Clang's estimate is the callee's cost less the call's, which it also sends, as a negative.
  if (name == cost_feature) {
    return {{"cost_estimate", "callsite_cost"}, [](std::int64_t estimate, std::int64_t saving) {
              // At -Oz, the stock inliner takes a callee that costs this much more than its call.
              constexpr double allowance = 5;
              const double call = std::max(0.0, -static_cast<double>(saving));
              const double ratio = (static_cast<double>(estimate) + call) / (call + allowance);
              return static_cast<std::int64_t>(std::clamp(break_even * ratio, 0.0, 1e9));
            }};
  }
  return {{name, name}, [](std::int64_t value, std::int64_t) { return value; }};
}

}  // namespace troupe::inlining
