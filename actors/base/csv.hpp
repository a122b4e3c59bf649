#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/error.hpp"

namespace troupe {

/// Writes one field of a CSV file. With `is_text`, a spreadsheet will not take it for a formula, a
/// number or a date.
std::string csv_field(std::string_view text, bool is_text);

/// The cells of one line that Troupe wrote itself. There is always at least one.
std::vector<std::string> csv_cells(std::string_view line);

/// The rows under a header. Cells have lost their quotes and the blank space around them.
struct CsvTable {
  struct Row {
    /// Where it begins in the file, from 1.
    std::size_t line = 0;
    /// As many as the header has.
    std::vector<std::string> cells;
  };

  /// The decimal marks that a column's numbers show beyond doubt, as 0,5 does and 1,234 does not.
  struct Marks {
    bool point = false;
    bool comma = false;
  };

  /// The first column of exactly this name, or else of this name in another case.
  [[nodiscard]] std::optional<std::size_t> column(std::string_view name) const;

  /// Nothing for an empty cell. Reads `0.5`, `0,5`, `1.234,5` and `nan`. The other numbers in the
  /// file decide what `1,234` is. If they do not, or the cell is no number, the error names its
  /// line and its column.
  [[nodiscard]] Result<std::optional<double>> number(const Row& row, std::size_t column) const;

  char separator = ',';
  std::vector<std::string> header;
  std::vector<Row> rows;
  /// The decimal marks of each column.
  std::vector<Marks> marks;
};

/// Reads a table as programs and spreadsheets save it: with commas, semicolons or tabs, any line
/// ending, a byte order mark, Excel's `sep=` line, a title above the header, and empty rows.
/// The header is the first row that has `known_column`, or else the first with several cells.
/// Text without any row gives a table without a header. Errors begin "line N: ".
Result<CsvTable> parse_csv(std::string_view text, std::string_view known_column = {});

}  // namespace troupe
