#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

// Boost's algorithms of these names, whose headers are too slow to include everywhere.
std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);
std::string replace_all(std::string text, std::string_view from, std::string_view to);

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}
inline bool contains(std::string_view text, char c) {
  return contains(text, std::string_view(&c, 1));
}
bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts);
bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words);

/// What some editors, and Excel, put at the start of a UTF-8 file.
inline constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
std::string_view without_byte_order_mark(std::string_view text);

/// Unlike Boost's split, it gives no empty piece after a separator at the end.
std::vector<std::string> split(std::string_view text, char separator);

/// The last line that is not blank. A carriage return ends a line too.
std::string_view last_line(std::string_view text);

/// `text` in single quotes, shortened and with control characters masked, for use in a message.
std::string quote(std::string_view text);

/// `text` as one word of a shell command.
std::string shell_word(std::string_view text);

std::string shell_line(std::span<const std::string> words);

/// The words of a simple command, with quotes and backslashes resolved and nothing expanded. Each
/// of `breaks` ends a word, as blank space does.
std::vector<std::string> shell_words(std::string_view line, std::string_view breaks = "");

/// The message of nlohmann-json's exception, without its code.
std::string_view json_complaint(std::string_view what);

/// Puts two spaces before each line, and drops trailing blank space.
std::string indent(std::string_view text);

/// "did you mean 'x'?" if one of `known` is close to `word`, or else a list of them all.
std::string suggest(std::string_view word, std::span<const std::string> known);

/// The whole number after `key` at the start of a line, as in the files of /proc; or 0.
std::uint64_t number_after(const std::string& text, const std::string& key);

/// "1 worker", "2 workers".
std::string count_of(std::uint64_t count, std::string_view noun);

/// Reads `0.5`, `+.5`, `1e-3` and `1_000`. `inf` and `nan` are numbers too; `010` is ten.
std::optional<double> parse_number(std::string_view text);

/// Reads `90`, `1.5s`, `200ms`, `2m`, `1h` and `1d` as seconds.
std::optional<double> parse_seconds(std::string_view text);

/// Reads `1048576`, `512MiB`, `512Mi`, `1.5GB` and `2G`, where a bare letter is binary.
std::optional<double> parse_bytes(std::string_view text);

/// "250 ms", "4.2 s", "3m07s", "2h05m".
std::string format_seconds(double seconds);
std::string format_bytes(std::uint64_t bytes);

/// Three significant digits and a suffix: "950", "12.3k", "4.56M".
std::string format_rate(double rate);

}  // namespace troupe
