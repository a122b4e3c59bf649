#include "apps/dashboard/metric_scan.hpp"

#include <charconv>

#include "actors/base/csv.hpp"
#include "actors/experiment/scalar_rows.hpp"

namespace troupe {
namespace {

/// Takes the text up to the next separator off `text`.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), taken.size() + 1));
  return taken;
}

/// Troupe has written these, so they need none of `parse_number`'s slower care.
std::optional<double> cell_as_number(std::string_view cell) {
  double number = 0;
  const bool parsed = std::from_chars(cell.begin(), cell.end(), number).ec == std::errc();
  return parsed ? std::optional(number) : std::nullopt;
}

/// Without the mark that keeps a spreadsheet from taking it for a formula.
std::string unmarked(const std::string& name) {
  return name.substr(name.starts_with('\'') ? 1 : 0);
}

template <class Map>
auto& entry_for(Map& map, std::string_view key) {
  const auto found = map.find(key);
  return found != map.end() ? found->second : map[std::string(key)];
}

}  // namespace

Result<> MetricScan::catch_up(const RunFile& file) {
  constexpr std::size_t bytes_compared = 256;
  const std::uint64_t size = file.size();
  if (size < offset_ ||
      (offset_ > 0 &&
       TRY(file.read(offset_ - last_read_.size(), last_read_.size())).data() != last_read_)) {
    *this = MetricScan(layout_, selection_);
  }
  while (offset_ < size) {
    const pb::Chunk chunk = TRY(file.read(offset_));
    std::string_view text = chunk.data();
    const std::size_t whole = text.rfind('\n') + 1;
    if (whole == 0 && text.size() < piece_size) {
      break;
    }
    // A line that fills a whole piece is passed over.
    const std::string_view read = text.substr(0, whole > 0 ? whole : text.size());
    for (text = text.substr(0, whole); !text.empty();) {
      const std::string_view line = take_until(text, '\n');
      layout_ == Layout::rows ? take_row(line) : take_columns(line);
    }
    offset_ += read.size();
    last_read_ = read.substr(read.size() - std::min(read.size(), bytes_compared));
  }
  return {};
}

void MetricScan::take_row(std::string_view line) {
  const std::string_view job = take_until(line, ',');
  if (selection_.trials.empty() ? !job.empty() && job != best_job.name()
                                : !selection_.trials.contains(job)) {
    return;
  }
  const std::optional<double> step = cell_as_number(take_until(line, ','));
  const std::optional<double> time = cell_as_number(take_until(line, ','));
  const std::size_t last_comma = line.rfind(',');
  if (!step || !std::isfinite(*step) || !time || last_comma == std::string_view::npos) {
    return;
  }
  Trial& trial = entry_for(trials_, job);
  const double began = *(trial.began = trial.began.value_or(*time));
  std::string_view name = line.substr(0, last_comma);
  std::string unquoted;
  if (name.starts_with('"') || name.starts_with('\'')) {
    name = unquoted = unmarked(csv_cells(name).front());
  }
  if (*step > selection_.to || !is_of_lowest_rank(trial, name)) {
    return;
  }
  MetricCurve& curve = entry_for(trial.curves, name);
  if (*step < selection_.from) {
    curve.go_back_to(*step);
  } else if (const std::optional<double> value = cell_as_number(line.substr(last_comma + 1))) {
    curve.add(*step, *time - began, *value);
  }
}

bool MetricScan::is_of_lowest_rank(Trial& trial, std::string_view name) {
  const std::uint32_t rank = rank_in_name(name);
  name.remove_prefix(rank == 0 ? 0 : name.find('/') + 1);
  const auto known = trial.ranks.find(name);
  if (known == trial.ranks.end()) {
    trial.ranks.emplace(name, rank);
    return true;
  }
  if (rank < known->second) {
    trial.curves.erase(name_for_rank(known->first, std::exchange(known->second, rank)));
  }
  return rank == known->second;
}

void MetricScan::take_columns(std::string_view line) {
  if (columns_.empty()) {
    for (const std::string& name : csv_cells(line)) {
      const bool is_curve = !columns_.empty() && name != "time";
      columns_.push_back(is_curve ? &trials_[""].curves[unmarked(name)] : nullptr);
    }
    return;
  }
  const std::optional<double> step = cell_as_number(take_until(line, ','));
  if (!step || *step < selection_.from || *step > selection_.to) {
    return;
  }
  for (auto column = columns_.begin() + 1; column != columns_.end() && !line.empty(); ++column) {
    const std::string_view cell = take_until(line, ',');
    if (const auto value = *column != nullptr ? cell_as_number(cell) : std::nullopt) {
      (*column)->add(*step, 0, *value);
    }
  }
}

std::size_t MetricScan::points() const {
  std::size_t count = 0;
  for (const auto& [job, trial] : trials_) {
    for (const auto& [name, curve] : trial.curves) {
      count += curve.size();
    }
  }
  return count;
}

}  // namespace troupe
