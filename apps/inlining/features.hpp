#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::inlining {

/// The input that stands for the stock inliner's own decision.
inline constexpr std::string_view default_feature = "inlining_default";

/// The callee's cost, on a scale where the stock inliner changes its mind at `break_even`.
inline constexpr std::string_view cost_feature = "relative_cost";
inline constexpr std::int64_t break_even = 100;

/// What a policy sees, unless its experiment lists others.
std::vector<std::string> standard_features();

/// A policy's input: one of clang's features as it is, or a figure worked out from two of them.
struct Feature {
  static Feature named(std::string_view name);

  std::array<std::string_view, 2> sources;
  std::int64_t (*compute)(std::int64_t first, std::int64_t second);
};

}  // namespace troupe::inlining
