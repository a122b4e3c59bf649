#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// A field of a CSV file. A spreadsheet takes text as text, whatever it looks like.
std::string csv_field(std::string_view text, bool is_text);

/// The fields of each line, with their quoting undone. There is always one line, with one field.
std::vector<std::vector<std::string>> csv_lines(std::string_view text);

}  // namespace troupe
