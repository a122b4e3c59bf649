#include "actors/tuner/metrics/metric_formats.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <utility>

#include "actors/base/csv.hpp"
#include "actors/base/floats.hpp"
#include "actors/base/text.hpp"
#include "actors/store/files/tf_record.hpp"
#include "actors/tuner/metrics/log_parser.hpp"
#include "messages/tensorboard.pb.h"

namespace troupe {
namespace {

using Samples = std::vector<Sample>;

// ---- JSON lines

class JsonLines final : public MetricFormat {
public:
  explicit JsonLines(const pb::Metric& metric) : parser_(metric) {}

  Result<Samples> take(std::string& bytes, bool complete, NameHints& hints) override {
    Samples samples;
    std::string_view rest = without_byte_order_mark(bytes);
    for (std::size_t end = 0; (end = rest.find_first_of("\r\n")) != std::string_view::npos ||
                              (complete && !rest.empty());) {
      const std::string_view line = rest.substr(0, end);
      rest.remove_prefix(std::min(
          line.size() + (rest.substr(line.size()).starts_with("\r\n") ? 2 : 1), rest.size()));
      const Result<Sample> sample = parser_.read(line, ++lines_);
      if (!sample) {
        return bad_input("line {}: {}", lines_, sample.error().message);
      }
      samples.push_back(*sample);
      found_ |= sample->value.has_value();
      if (!found_) {
        hints.read_line(line);
      }
    }
    bytes.erase(0, bytes.size() - rest.size());
    return samples;
  }

private:
  LogParser parser_;
  std::uint64_t lines_ = 0;
  bool found_ = false;
};

// ---- CSV

/// Where the last line ends that is not within quotes.
std::size_t end_of_rows(std::string_view text) {
  std::size_t end = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    quoted = quoted != (text[at] == '"');
    end = !quoted && (text[at] == '\n' || text[at] == '\r') ? at + 1 : end;
  }
  return end;
}

std::optional<std::size_t> first_column(const CsvTable& table,
                                        std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (const auto column = table.column(name)) {
      return column;
    }
  }
  return std::nullopt;
}

Result<std::optional<double>> value_in(const CsvTable& table, CsvTable::Row row,
                                       std::size_t column) {
  std::string& cell = row.cells[column];
  // Keras writes NA for an epoch without validation.
  if (is_one_of(lower_case(cell), {"na", "n/a", "#n/a", "none", "null"})) {
    return std::nullopt;
  }
  // A script that passes a tensor to Python's csv module writes "tensor(0.31)".
  if (const auto wrapped =
          cell.ends_with(')') && !cell.starts_with('(') ? number_at(cell) : std::nullopt;
      wrapped && wrapped->begin > 0 && wrapped->doubt_end == 0) {
    return wrapped->value;
  }
  cell = trim(cell.ends_with('%') ? cell.substr(0, cell.size() - 1) : cell);
  return table.number(row, column);
}

class Csv final : public MetricFormat {
public:
  explicit Csv(pb::Metric metric) : metric_(std::move(metric)) {}

  Result<Samples> take(std::string& bytes, bool complete, NameHints& hints) override {
    const std::string rows = bytes.substr(0, complete ? bytes.size() : end_of_rows(bytes));
    bytes.erase(0, rows.size());
    if (rows.empty()) {
      return Samples();
    }
    Result<Samples> samples = read(start_ + rows, hints);
    if (!samples && lines_since_start_ > 0) {
      // Parse again with the skipped lines as blanks, so that the error names the right line.
      return read(start_ + std::string(lines_since_start_, '\n') + rows, hints);
    }
    if (start_.size() < start_size) {
      start_ += rows;
      rows_in_start_ = rows_read_;
    } else {
      lines_since_start_ += static_cast<std::size_t>(std::ranges::count(rows, '\n'));
    }
    return samples;
  }

private:
  /// The start of the file is parsed again before each new part. It has the header, and the numbers
  /// that show which decimal mark is used.
  static constexpr std::size_t start_size = 4096;

  Result<Samples> read(const std::string& text, NameHints& hints) {
    const CsvTable table = TRY(parse_csv(text, metric_.name()));
    const std::optional<std::size_t> column = table.column(metric_.name());
    rows_read_ = column ? table.rows.size() : 0;
    if (!column) {
      std::ranges::for_each(table.header, [&](const std::string& name) { hints.add(name); });
      return Samples();
    }
    if (std::ranges::count(table.header, table.header[*column]) > 1) {
      return bad_input("several columns are called {}", quote(metric_.name()));
    }
    if (metric_.has_pattern()) {
      return bad_input("a CSV file's column is found by the metric's name; leave out `pattern`");
    }
    Samples samples;
    for (std::size_t i = rows_in_start_; i < table.rows.size(); ++i) {
      const CsvTable::Row& row = table.rows[i];
      samples.push_back({TRY(position_of(table, row)), TRY(value_in(table, row, *column))});
      if (samples.back().value) {
        TRY(check_split(table, row));
      }
    }
    return samples;
  }

  Result<StepPosition> position_of(const CsvTable& table, const CsvTable::Row& row) const {
    const auto named = metric_.has_step() ? table.column(metric_.step()) : std::nullopt;
    if (metric_.has_step() && !named) {
      return bad_input("it has no column {} for the metric's `step`", quote(metric_.step()));
    }
    const auto step = first_column(table, {"step", "global_step", "_step", "iteration", "iter"});
    for (const auto& [column, axis] : {std::pair(named, pb::Reading::NAMED),
                                       std::pair(table.column("epoch"), pb::Reading::EPOCH),
                                       std::pair(step, pb::Reading::STEP)}) {
      if (!column) {
        continue;
      }
      // It may be written as "3/10".
      const std::string& cell = row.cells[*column];
      const std::size_t slash = cell.find('/');
      const auto number = slash != std::string_view::npos
                              ? parse_number(cell.substr(0, slash))
                              : table.number(row, *column).value_or(std::nullopt);
      if (number) {
        return StepPosition{
            axis, *number,
            slash != std::string_view::npos ? parse_number(cell.substr(slash + 1)).value_or(0) : 0,
            step && step != column};
      }
    }
    return StepPosition();
  }

  Result<> check_split(const CsvTable& table, const CsvTable::Row& row) {
    const auto column = first_column(table, {"split", "phase", "mode", "stage"});
    if (!column) {
      return {};
    }
    const std::string& split = row.cells[*column];
    if (const std::string earlier = std::exchange(split_, split);
        !earlier.empty() && earlier != split) {
      return bad_input(
          "line {}: the column holds values for both {} and {}; write each in a "
          "column or a file of its own",
          row.line, quote(earlier), quote(split));
    }
    return {};
  }

  pb::Metric metric_;
  std::string start_;
  std::size_t rows_in_start_ = 0;
  std::size_t rows_read_ = 0;
  std::size_t lines_since_start_ = 0;
  std::string split_;
};

// ---- TensorBoard

/// Converts through the shortest spelling, or 0.31 would become 0.3100000024.
double widen(float value) { return parse_number(fmt::format("{}", value)).value_or(value); }

/// Nothing unless the tensor has exactly one element.
template <class Element, class List>
std::optional<Element> only_element(const pb::BoardTensor& tensor, const List& list) {
  if (tensor.tensor_content().size() == sizeof(Element)) {
    Element element{};
    std::memcpy(&element, tensor.tensor_content().data(), sizeof element);
    return element;
  }
  return list.size() == 1 ? std::optional(static_cast<Element>(list[0])) : std::nullopt;
}

std::optional<double> scalar_in(const pb::BoardEvent::Summary::Scalar& entry) {
  enum Type : std::uint8_t {
    float32 = 1,
    float64 = 2,
    int32 = 3,
    int64 = 9,
    bfloat16 = 14,
    half = 19
  };
  if (entry.has_simple_value()) {
    return widen(entry.simple_value());
  }
  const pb::BoardTensor& tensor = entry.tensor();
  const auto bits = only_element<std::uint16_t>(tensor, tensor.half_val());
  switch (tensor.dtype()) {
    case float32: {
      const auto value = only_element<float>(tensor, tensor.float_val());
      return value ? std::optional(widen(*value)) : std::nullopt;
    }
    case float64:
      return only_element<double>(tensor, tensor.double_val());
    case int32:
      return only_element<std::int32_t>(tensor, tensor.int_val());
    case int64:
      return only_element<std::int64_t>(tensor, tensor.int64_val());
    case bfloat16:
      return bits ? std::optional(widen(std::bit_cast<float>(std::uint32_t{*bits} << 16U)))
                  : std::nullopt;
    case half:
      return bits ? std::optional<double>(from_half(*bits)) : std::nullopt;
    default:
      return std::nullopt;
  }
}

/// Reads TensorBoard's events. Lightning and Hugging Face write the epoch as one more scalar, after
/// the others of its step. So a value is held back until that comes, or the next step does.
class Events final : public MetricFormat {
public:
  explicit Events(pb::Metric metric) : metric_(std::move(metric)) {}

  [[nodiscard]] bool spans_files() const override { return true; }

  Result<Samples> take(std::string& bytes, bool complete, NameHints& hints) override {
    Samples samples;
    std::string_view rest = bytes;
    pb::BoardEvent event;
    while (const std::optional<std::string_view> record = TRY(take_tf_record(rest))) {
      if (!event.ParseFromArray(record->data(), static_cast<int>(record->size()))) {
        return bad_input("it holds records that are not TensorBoard's events");
      }
      for (const auto& entry : event.summary().value()) {
        if (const std::optional<double> value = scalar_in(entry)) {
          take_scalar(entry.tag(), static_cast<double>(event.step()), *value, samples, hints);
        }
      }
    }
    bytes.erase(0, bytes.size() - rest.size());
    if (complete || !clock_) {
      release(samples);
    }
    return samples;
  }

private:
  void take_scalar(const std::string& tag, double step, double value, Samples& samples,
                   NameHints& hints) {
    if (step != step_) {
      release(samples);
    }
    step_ = step;
    const bool named = metric_.has_step();
    if (tag == metric_.name()) {
      waiting_.push_back(value);
      found_ = true;
    } else if (named ? tag == metric_.step() : tag == "epoch" || tag == "train/epoch") {
      clock_ = {named ? pb::Reading::NAMED : pb::Reading::EPOCH, value, 0, true};
      release(samples);
      samples.push_back({*clock_, std::nullopt});
    } else if (!found_) {
      hints.add(tag);
    }
  }

  void release(Samples& samples) {
    // Keras numbers the events of its `epoch_...` tags by epoch.
    const auto axis = metric_.has_step()                     ? pb::Reading::NAMED
                      : metric_.name().starts_with("epoch_") ? pb::Reading::EPOCH
                                                             : pb::Reading::REPORTED_STEP;
    for (const double value : std::exchange(waiting_, {})) {
      samples.push_back({clock_.value_or(StepPosition{axis, step_}), value});
    }
  }

  pb::Metric metric_;
  double step_ = 0;
  std::vector<double> waiting_;
  std::optional<StepPosition> clock_;
  bool found_ = false;
};

}  // namespace

std::unique_ptr<MetricFormat> format_of(std::string_view start, bool complete,
                                        const pb::Metric& metric) {
  if (starts_with_tf_record(start)) {
    return std::make_unique<Events>(metric);
  }
  std::string_view text = trim(without_byte_order_mark(start));
  // Comments may come first in either kind of text.
  while (text.starts_with('#') || text.starts_with("//") || text.starts_with("```")) {
    text = trim(text.substr(std::min(text.find_first_of("\r\n"), text.size())));
  }
  if (!complete && text.size() < tf_record_header_size) {
    return nullptr;
  }
  if ((text.starts_with('{') || text.starts_with('[')) && !contains(text, '\0')) {
    return std::make_unique<JsonLines>(metric);
  }
  return std::make_unique<Csv>(metric);
}

}  // namespace troupe
