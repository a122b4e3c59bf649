#include "actors/base/csv.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

using Row = CsvTable::Row;

/// Takes rows off the front of a text.
class RowReader {
public:
  RowReader(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  [[nodiscard]] bool done() const { return rest_.empty(); }
  [[nodiscard]] char separator() const { return separator_; }

  Result<Row> next() {
    Row row{line_, {}};
    do {
      row.cells.push_back(TRY(cell()));
    } while (take(separator_));
    take('\r');
    take('\n');
    ++line_;
    return row;
  }

private:
  bool take(char wanted) {
    const bool found = rest_.starts_with(wanted);
    rest_.remove_prefix(found ? 1 : 0);
    return found;
  }

  Result<std::string> cell() {
    std::string text;
    rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
    // A doubled quote reads as the end of one quoted piece and the start of the next.
    for (bool first = true; take('"'); first = false) {
      const std::size_t end = rest_.find('"');
      if (end == std::string_view::npos) {
        return bad_input("line {}: a quote is never closed", line_);
      }
      text.append(first ? "" : "\"").append(rest_.substr(0, end));
      rest_.remove_prefix(end + 1);
    }
    line_ += static_cast<std::size_t>(std::ranges::count(text, '\n'));
    const std::size_t end =
        std::min(rest_.find_first_of(std::string{separator_, '\r', '\n'}), rest_.size());
    text += rest_.substr(0, end);
    rest_.remove_prefix(end);
    return std::string(trim(text));
  }

  std::string_view rest_;
  char separator_;
  std::size_t line_ = 1;
};

std::size_t count_filled(const Row& row) {
  return row.cells.size() - static_cast<std::size_t>(std::ranges::count(row.cells, ""));
}

/// A row that may be the header, and the reader of the rows under it.
struct Header {
  Row row;
  RowReader below;
};

/// Looks for the header among the first rows, trying each separator in turn.
Result<std::optional<Header>> find_header(std::string_view text, std::string_view separators,
                                          std::string_view known_column) {
  constexpr int most_rows_tried = 20;
  const auto merit = [&](const Row& row) {
    const bool named =
        !known_column.empty() && std::ranges::any_of(row.cells, [&](const auto& cell) {
          return lower_case(cell) == lower_case(known_column);
        });
    return std::tuple(named, count_filled(row) > 1, -static_cast<std::ptrdiff_t>(row.line),
                      row.cells.size());
  };
  std::optional<Header> best;
  std::optional<Error> trouble;
  for (const char separator : separators) {
    RowReader reader(text, separator);
    for (int tried = 0; tried < most_rows_tried && !reader.done();) {
      Result<Row> row = reader.next();
      if (!row) {
        trouble = row.error();
        break;
      }
      tried += count_filled(*row) > 0 ? 1 : 0;
      if (count_filled(*row) > 0 && (!best || merit(*row) > merit(best->row))) {
        best = Header{std::move(*row), reader};
      }
    }
  }
  if (!best && trouble) {
    return Failure(*trouble);
  }
  return best;
}

/// Reads a number whose decimal mark is `mark`. The other mark, a space or an apostrophe may
/// separate its thousands.
std::optional<double> read_with_mark(std::string text, char mark) {
  if (text.empty() || text.find_first_of(".,' \xC2\xE2") == std::string_view::npos) {
    return parse_number(text);
  }
  // Spreadsheets separate thousands with non-breaking spaces, and some write a typographic minus.
  for (const char* space : {"\u00A0", "\u202F", "\u2019", "'", " ", mark == '.' ? "," : "."}) {
    text = replace_all(std::move(text), space, "_");
  }
  text = replace_all(std::move(text), "\u2212", "-");
  const std::size_t whole_end = std::min(text.find_first_of(".,eE"), text.size());
  if (contains(text, '_')) {
    const std::size_t start = text.find_first_not_of("+-");
    const std::vector<std::string> groups = split(text.substr(start, whole_end - start), '_');
    if (text.find('_', whole_end) != std::string_view::npos || groups[0].size() > 3 ||
        groups[0].starts_with('0') ||
        std::any_of(groups.begin() + 1, groups.end(),
                    [](const std::string& group) { return group.size() != 3; })) {
      return std::nullopt;
    }
  }
  return parse_number(replace_all(std::move(text), ",", "."));
}

void note_mark(const std::string& cell, CsvTable::Marks& marks) {
  const bool has_point = contains(cell, '.');
  const bool has_comma = contains(cell, ',');
  if ((has_point && !marks.point) || has_comma) {
    const bool as_point = read_with_mark(cell, '.').has_value();
    const bool as_comma = read_with_mark(cell, ',').has_value();
    marks.point |= as_point && !as_comma;
    marks.comma |= as_comma && !as_point;
  }
}

}  // namespace

std::string csv_field(std::string_view text, bool is_text) {
  std::string field(text);
  // A spreadsheet would read text that starts like this as a formula, a number or a date.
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

std::vector<std::string> csv_cells(std::string_view line) {
  return RowReader(line, ',').next().value_or(Row{1, {""}}).cells;
}

std::optional<std::size_t> CsvTable::column(std::string_view name) const {
  auto found = std::ranges::find(header, name);
  if (found == header.end()) {
    found = std::ranges::find(header, lower_case(name), lower_case);
  }
  return found == header.end() ? std::nullopt : std::optional<std::size_t>(found - header.begin());
}

Result<std::optional<double>> CsvTable::number(const Row& row, std::size_t column) const {
  const std::string& cell = row.cells[column];
  if (cell.empty()) {
    return std::nullopt;
  }
  const auto as_point = read_with_mark(cell, '.');
  const auto as_comma = read_with_mark(cell, ',');
  if (!as_point && !as_comma) {
    return bad_input("line {}: {} under {} is not a number", row.line, quote(cell),
                     quote(header[column]));
  }
  if (!as_point || !as_comma || cell.find_first_of(".,") == std::string_view::npos) {
    return as_point ? as_point : as_comma;
  }
  Marks shown = marks[column];
  // Between commas, another column's "8,16" is more likely a list than a number.
  if (!shown.point && !shown.comma && separator != ',') {
    shown = {std::ranges::any_of(marks, &Marks::point), std::ranges::any_of(marks, &Marks::comma)};
  }
  const bool has_point = contains(cell, '.');
  if (!shown.comma && (shown.point || has_point)) {
    return as_point;
  }
  if (shown.comma && !shown.point) {
    return as_comma;
  }
  return bad_input("line {}: {} under {} may be {} or {}; write it with a decimal point alone",
                   row.line, quote(cell), quote(header[column]), *as_point, *as_comma);
}

Result<CsvTable> parse_csv(std::string_view text, std::string_view known_column) {
  if (const std::size_t at = text.find('\0'); at != std::string_view::npos) {
    return bad_input(
        "line {}: it holds a NUL, as a workbook or UTF-16 text does; save it as CSV in UTF-8",
        1 + std::ranges::count(text.substr(0, at), '\n'));
  }
  text = without_byte_order_mark(text);
  std::string_view separators = ",;\t";
  if (const std::size_t at = text.starts_with('"') ? 1 : 0;
      text.size() > at + 4 && text.substr(at).starts_with("sep=")) {
    separators = text.substr(at + 4, 1);
    text.remove_prefix(std::min(text.find_first_of("\r\n"), text.size()));
  }
  std::optional<Header> header = TRY(find_header(text, separators, known_column));
  CsvTable table;
  if (!header) {
    return table;
  }
  table.separator = header->below.separator();
  table.header = std::move(header->row.cells);
  table.marks.resize(table.header.size());
  while (!header->below.done()) {
    Row row = TRY(header->below.next());
    const std::size_t filled = count_filled(row);
    row.cells.resize(table.header.size());
    if (count_filled(row) < filled) {
      return bad_input("line {}: it has more cells than the header's {}; quote any that holds {}",
                       row.line, table.header.size(), quote(std::string(1, table.separator)));
    }
    // A header may come again where files were joined, or where a logger was restarted.
    if (filled > 0 && row.cells != table.header) {
      for (std::size_t i = 0; i < row.cells.size(); ++i) {
        note_mark(row.cells[i], table.marks[i]);
      }
      table.rows.push_back(std::move(row));
    }
  }
  return table;
}

}  // namespace troupe
