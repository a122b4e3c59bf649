#include "actors/tuner/metrics/printed_number.hpp"

#include <re2/re2.h>

#include <cstdlib>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

using re2::RE2;
using re2::StringPiece;

std::size_t offset_in(std::string_view text, StringPiece part) {
  return static_cast<std::size_t>(part.data() - text.data());
}

std::optional<PrintedNumber> clock_time_at(std::string_view text, StringPiece rest) {
  static const RE2 clock(R"((?:(\d{1,6}) days?, )?(\d{1,6}):(\d\d):(\d\d(?:\.\d+)?)\b)");
  const std::size_t begin = offset_in(text, rest);
  std::string days;
  double hours = 0;
  double minutes = 0;
  double seconds = 0;
  if (!RE2::Consume(&rest, clock, &days, &hours, &minutes, &seconds)) {
    return std::nullopt;
  }
  hours += 24 * parse_number(days).value_or(0);
  return PrintedNumber{(hours * 60 + minutes) * 60 + seconds, begin, offset_in(text, rest), 0};
}

}  // namespace

std::optional<PrintedNumber> number_at(std::string_view text) {
  static const RE2 wrapper(
      R"([ \t]*(?:(?:tf\.)?[tT]ensor\(|[aA]rray\(|np\.(?:float|int)\d+\()?([ "'\[]*))");
  static const RE2 number(R"(([-+−]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+\b|\d+)(?:\.\d*)?|\.\d+))"
                          R"((?:[eE][-+]?\d+)?|[-+−]?(?i:nan|inf(?:inity)?)\b))");
  static const RE2 scale(R"(([kKM])\b| ([kKM])(?:$|[,;)|]| [a-z]))");
  static const RE2 progress(R"(%(?:\|[^A-Za-z]| [━─╸]))");
  static const RE2 runs_on(R"((?:[\pL_…]|[.,:/-]\d| / \d)[^\s,;|\])'"]*)"
                           R"(|%\s*\(\s*(?:avg\W*)?[-+.\de]+%\s*\))"
                           R"(|\s*\(\s*(?:avg\W*)?-?\d[-+.\de]*\s*\))");
  static const RE2 rest_of_list(R"((?:[\s,]+-?\.?\d[-+.\de]*)+)");

  StringPiece rest(text.data(), text.size());
  StringPiece opening;
  RE2::Consume(&rest, wrapper, &opening);
  if (const auto time = clock_time_at(text, rest)) {
    return time;
  }
  PrintedNumber found{.begin = offset_in(text, rest)};
  std::string digits;
  if (!RE2::Consume(&rest, number, &digits)) {
    return std::nullopt;
  }
  // This is a progress bar's percentage, after a title that happens to end in the metric's name.
  if (StringPiece probe = rest; RE2::Consume(&probe, progress)) {
    return std::nullopt;
  }
  found.end = offset_in(text, rest);
  digits = replace_all(replace_all(digits, ",", ""), "−", "-");
  std::string attached;
  std::string apart;
  if (RE2::Consume(&rest, scale, &attached, &apart) &&
      digits.find_first_of("eEnN") == digits.npos) {
    digits += attached + apart == "M" ? "e6" : "e3";
  } else if (RE2::Consume(&rest, runs_on) ||
             (opening.find('[') != StringPiece::npos && RE2::Consume(&rest, rest_of_list))) {
    found.doubt_end = offset_in(text, rest);
  }
  found.value = std::strtod(digits.c_str(), nullptr);
  return found;
}

std::string pattern_for_text(std::string_view text, bool any_numbers) {
  static const RE2 special(R"([\\.^$|()\[\]{}*+?])");
  static const RE2 number(R"(-?\d+(?:\\\.\d+)?(?:e(?:-|\\\+)?\d+)?)");
  static const RE2 gap(R"((:|\\\()\s*|\s+)");
  std::string pattern(text);
  RE2::GlobalReplace(&pattern, special, R"(\\\0)");
  RE2::GlobalReplace(&pattern, gap, R"(\1\\s*)");
  if (any_numbers) {
    RE2::GlobalReplace(&pattern, number, R"([-+.\\de]+)");
  }
  // Without single quotes in it, the user can write the pattern between them.
  return replace_all(pattern, "'", ".");
}

}  // namespace troupe
