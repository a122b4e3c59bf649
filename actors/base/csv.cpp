#include "actors/base/csv.hpp"

#include "actors/base/text.hpp"

namespace troupe {

std::string csv_field(std::string_view text, bool is_text) {
  std::string field(text);
  // Formulas begin with these, and numbers and dates with a digit.
  const std::size_t first = field.find_first_not_of(' ');
  if (is_text && first != std::string::npos &&
      (field.find_first_of("=+-@\t\r") == first ||
       field.find_first_not_of("0123456789.,:/-+eE% ") == std::string::npos)) {
    field.insert(0, "'");
  }
  return field.find_first_of(",\"\r\n") == std::string::npos
             ? field
             : '"' + replace_all(field, "\"", "\"\"") + '"';
}

std::vector<std::vector<std::string>> csv_lines(std::string_view text) {
  std::vector<std::vector<std::string>> lines{{""}};
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"' && (!quoted || !text.substr(at).starts_with("\"\""))) {
      quoted = !quoted;
    } else if (quoted || (c != ',' && c != '\n' && c != '\r')) {
      lines.back().back() += c;
      at += c == '"' ? 1 : 0;
    } else if (c == ',') {
      lines.back().emplace_back();
    } else if (lines.back().size() > 1) {
      lines.push_back({""});
    }
  }
  return lines;
}

}  // namespace troupe
