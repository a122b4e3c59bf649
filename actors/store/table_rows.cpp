#include "actors/store/table_rows.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "actors/base/csv.hpp"
#include "actors/base/text.hpp"

namespace troupe {

Result<> append_records(const Path& file, std::string_view header, std::string_view text) {
  if (text.empty()) {
    return {};
  }
  const Fd out = TRY(open_file(file, O_WRONLY | O_CREAT | O_APPEND));
  const off_t size = ::lseek(out.get(), 0, SEEK_END);
  if ((size == 0 && !write_all(out.get(), header)) || !write_all(out.get(), text)) {
    const Failure failure = system_failure("cannot write " + file.string());
    // A full disk must not leave half a record for the next one to follow.
    std::ignore = ::ftruncate(out.get(), size);
    return failure;
  }
  return {};
}

TableRows::TableRows(Path file, std::string_view own_columns) : file_(std::move(file)) {
  constexpr std::size_t longest_header = 1 << 16;
  const std::string start = read_range(file_, 0, longest_header).value_or("");
  header_ = start.starts_with(own_columns) ? start.substr(0, start.find('\n')) : own_columns;
  stored_header_size_ = start.empty() ? 0 : header_.size();
  const std::vector<std::string> cells = csv_cells(header_);
  for (const std::string& name : std::span(cells).subspan(csv_cells(own_columns).size())) {
    columns_.emplace(name, columns_.size());
  }
  stored_columns_ = columns_.size();
}

std::string& TableRows::add_row() {
  rows_.emplace_back(text_.size(), figures_.size());
  return text_;
}

void TableRows::add_figure(const std::string& name, double value) {
  const std::string field = csv_field(name, true);
  const auto [column, is_new] = columns_.emplace(csv_cells(field).front(), columns_.size());
  header_ += is_new ? "," + field : "";
  figures_.emplace_back(column->second, value);
}

Result<> TableRows::write() {
  TRY(stored_header_size_ > 0 && columns_.size() > stored_columns_ ? widen() : Result<>());
  std::string lines;
  const std::size_t count = rows_.size();
  rows_.emplace_back(text_.size(), figures_.size());
  std::vector<std::string> cells(columns_.size());
  for (std::size_t row = 0; row < count; ++row) {
    lines.append(text_, rows_[row].first, rows_[row + 1].first - rows_[row].first);
    for (std::size_t i = rows_[row].second; i < rows_[row + 1].second; ++i) {
      cells[figures_[i].first] = fmt::format("{}", figures_[i].second);
    }
    for (std::string& cell : cells) {
      (lines += ',') += std::exchange(cell, {});
    }
    lines += '\n';
  }
  return append_records(file_, header_ + '\n', lines);
}

Result<> TableRows::widen() const {
  constexpr std::size_t read_size = 1 << 20;
  const std::string ending = std::string(columns_.size() - stored_columns_, ',') + '\n';
  const auto copy = [&](const Fd& out) {
    bool written = write_all(out.get(), header_ + '\n');
    for (std::uint64_t at = stored_header_size_ + 1; written; at += read_size) {
      const Result<std::string> piece = read_range(file_, at, read_size);
      if (!piece || piece->empty()) {
        return piece.has_value();
      }
      written = write_all(out.get(), replace_all(*piece, "\n", ending));
    }
    return false;
  };
  return rename_file(TRY(stage_file_with(file_, copy)), file_);
}

}  // namespace troupe
