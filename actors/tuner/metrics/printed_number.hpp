#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace troupe {

/// A number as programs print it: `-1,234.5`, `tensor(0.31)`, `12.3k`, or `0:12:34.5` in seconds.
struct PrintedNumber {
  double value = 0;
  /// Where it is in the text, without what a library prints around it.
  std::size_t begin = 0;
  std::size_t end = 0;
  /// Unless this is 0, the text up to here makes the value doubtful. It may be a unit, as in
  /// `12ms`, or further numbers, as in `45/50` and `87.5 (61.2)`.
  std::size_t doubt_end = 0;
};

/// The number that the text begins with, after any blank space.
std::optional<PrintedNumber> number_at(std::string_view text);

/// A regular expression for this text, in which spacing may vary. With `any_numbers`, so may those.
std::string pattern_for_text(std::string_view text, bool any_numbers);

/// The group of a regular expression that takes a number.
inline constexpr std::string_view number_group = R"(([-+.\de]+))";

}  // namespace troupe
