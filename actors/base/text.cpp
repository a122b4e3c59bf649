#include "actors/base/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

namespace troupe {
namespace {

bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// Edits needed to turn one word into the other, where swapping two neighbours is one edit.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> before(b.size() + 1);
  std::vector<std::size_t> previous(b.size() + 1);
  std::vector<std::size_t> current(b.size() + 1);
  std::iota(current.begin(), current.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    before.swap(previous);
    previous.swap(current);
    current[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = previous[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      current[j] = std::min({previous[j] + 1, current[j - 1] + 1, replaced});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        current[j] = std::min(current[j], before[j - 2] + 1);
      }
    }
  }
  return current.back();
}

}  // namespace

std::string_view trim(std::string_view text) { return boost::trim_copy_if(text, is_blank); }

std::string lower_case(std::string_view text) { return boost::to_lower_copy(std::string(text)); }

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  boost::replace_all(text, from, to);
  return text;
}

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return contains(text, part); });
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  while (!text.empty()) {
    pieces.emplace_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(text.size(), pieces.back().size() + 1));
  }
  return pieces;
}

std::vector<std::string> shell_words(std::string_view line, std::string_view breaks) {
  std::vector<std::string> words;
  bool in_word = false;
  char open_quote = 0;
  for (std::size_t i = 0; i < line.size(); ++i) {
    const char c = line[i];
    if (open_quote == 0 && (is_blank(c) || contains(breaks, c))) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) {
      words.emplace_back();
    }
    if (open_quote == 0 ? contains("\"'", c) : c == open_quote) {
      open_quote = open_quote == 0 ? c : '\0';
    } else if (c == '\\' && i + 1 < line.size() &&
               (open_quote == 0 || (open_quote == '"' && contains("\"\\$`", line[i + 1])))) {
      words.back() += line[++i];
    } else {
      words.back() += c;
    }
  }
  return words;
}

std::string_view json_complaint(std::string_view what) {
  return trim(what.substr(what.find(']') + 1, 200));
}

std::string_view last_line(std::string_view text) {
  text = trim(text);
  return trim(text.substr(text.find_last_of("\r\n") + 1));
}

std::string quote(std::string_view text) {
  constexpr std::size_t longest = 80;
  std::string shown(text.substr(0, longest));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return fmt::format("'{}{}'", shown, text.size() > longest ? "..." : "");
}

std::string shell_word(std::string_view text) {
  const bool safe = !text.empty() && std::ranges::all_of(text, [](unsigned char c) {
    return std::isalnum(c) != 0 || contains("@%+=:,./_-", static_cast<char>(c));
  });
  return safe ? std::string(text) : "'" + replace_all(std::string(text), "'", "'\\''") + "'";
}

std::string indent(std::string_view text) {
  text = boost::trim_right_copy_if(text, is_blank);
  return text.empty() ? "" : "  " + replace_all(std::string(text), "\n", "\n  ");
}

std::string suggest(std::string_view word, std::span<const std::string> known) {
  const std::string typed = lower_case(word.substr(0, 64));
  const std::string* closest = nullptr;
  std::size_t least = std::max<std::size_t>(1, typed.size() / 3) + 1;
  for (const std::string& candidate : known) {
    const std::string lower = lower_case(candidate);
    const bool shares_start = std::min(typed.size(), lower.size()) >= 3 &&
                              (lower.starts_with(typed) || typed.starts_with(lower));
    const std::size_t distance =
        std::min(edit_distance(typed, lower), shares_start ? std::size_t{1} : least);
    if (distance < least) {
      least = distance;
      closest = &candidate;
    }
  }
  if (closest != nullptr) {
    return fmt::format("did you mean '{}'?", *closest);
  }
  return known.empty() ? "none is allowed here"
                       : fmt::format("use one of: {}", fmt::join(known, ", "));
}

std::string count_of(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string shell_line(std::span<const std::string> words) {
  std::string line;
  for (const std::string& word : words) {
    line += (line.empty() ? "" : " ") + shell_word(word);
  }
  return line;
}

std::uint64_t number_after(const std::string& text, const std::string& key) {
  const std::size_t at = ('\n' + text).find('\n' + key);
  return at == std::string::npos ? 0 : std::strtoull(text.c_str() + at + key.size(), nullptr, 10);
}

std::optional<double> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) {
    text.remove_prefix(1);
  }
  std::string digits;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool separator = text[i] == '_' && i > 0 && i + 1 < text.size() &&
                           is_digit(text[i - 1]) && is_digit(text[i + 1]);
    if (!separator) {
      digits += text[i];
    }
  }
  double value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value);
  if (error != std::errc() || stop != end) {
    return std::nullopt;
  }
  return value;
}

std::optional<double> parse_seconds(std::string_view text) {
  struct Unit {
    std::string_view suffix;
    double seconds;
  };
  constexpr std::array<Unit, 7> units{
      {{"ms", 1e-3}, {"s", 1}, {"min", 60}, {"m", 60}, {"h", 3600}, {"d", 86400}, {"", 1}}};
  const Unit& unit = *std::ranges::find_if(
      units, [&](const Unit& candidate) { return text.ends_with(candidate.suffix); });
  text.remove_suffix(unit.suffix.size());
  const auto amount = parse_number(trim(text));
  return amount ? std::optional(*amount * unit.seconds) : std::nullopt;
}

std::optional<double> parse_bytes(std::string_view text) {
  const std::size_t unit_start = text.find_last_of("0123456789.") + 1;
  const std::string unit = lower_case(trim(text.substr(unit_start)));
  const auto number = parse_number(text.substr(0, unit_start));
  if (!number || unit.empty() || unit == "b") {
    return number;
  }
  const std::size_t power = std::string_view("kmgtp").find(unit.front());
  const std::string rest = unit.substr(1);
  if (power == std::string_view::npos ||
      (!rest.empty() && rest != "i" && rest != "ib" && rest != "b")) {
    return std::nullopt;
  }
  return *number * std::pow(rest == "b" ? 1000 : 1024, power + 1);
}

std::string format_seconds(double seconds) {
  if (seconds < 0.9995) {
    return fmt::format("{:.3g} ms", seconds * 1e3);
  }
  if (seconds < 59.95) {
    return fmt::format("{:.3g} s", seconds);
  }
  const auto whole = std::llround(std::min(seconds, 1e15));
  return whole < 3600 ? fmt::format("{}m{:02}s", whole / 60, whole % 60)
                      : fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

std::string format_bytes(std::uint64_t bytes) {
  auto amount = static_cast<double>(bytes);
  for (const std::string_view unit : {"bytes", "KiB", "MiB"}) {
    if (amount < 1024) {
      return fmt::format("{:.4g} {}", amount, unit);
    }
    amount /= 1024;
  }
  return fmt::format("{:.4g} GiB", amount);
}

std::string format_rate(double rate) {
  for (const std::string_view suffix : {"", "k", "M"}) {
    if (rate < 999.5) {
      return fmt::format("{:.3g}{}", rate, suffix);
    }
    rate /= 1000;
  }
  return fmt::format("{:.3g}G", rate);
}

}  // namespace troupe
