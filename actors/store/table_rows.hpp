#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "actors/base/files.hpp"

namespace troupe {

/// Appends all of `text` or none of it. An empty file first gets the `header`.
Result<> append_records(const Path& file, std::string_view header, std::string_view text);

/// Rows to append to a CSV file that has some columns of its own, and gains one for each figure.
class TableRows {
public:
  TableRows(Path file, std::string_view own_columns);

  /// Begins a row. Its own columns are appended to what this returns.
  std::string& add_row();
  void add_figure(const std::string& name, double value);
  Result<> write();

private:
  /// Gives the stored rows empty cells in the new columns.
  Result<> widen() const;

  Path file_;
  std::string header_;
  std::size_t stored_header_size_ = 0;
  /// The figures' columns, numbered from 0.
  std::map<std::string, std::size_t> columns_;
  std::size_t stored_columns_ = 0;
  std::string text_;
  /// With their columns.
  std::vector<std::pair<std::size_t, double>> figures_;
  /// Where each begins in `text_` and in `figures_`.
  std::vector<std::pair<std::size_t, std::size_t>> rows_;
};

}  // namespace troupe
