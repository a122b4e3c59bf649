#include "apps/dashboard/series.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdint>
#include <map>

#include "actors/base/csv.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/scalar_rows.hpp"
#include "actors/experiment/sweep.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_points = 800;

using TakeLine = std::function<void(std::string_view)>;

void take_whole_lines(std::string_view text, const TakeLine& take) {
  for (std::size_t end = 0; (end = text.find('\n')) != std::string_view::npos;
       text.remove_prefix(end + 1)) {
    take(text.substr(0, end));
  }
}

Result<> read_all_lines(const RunFile& file, const TakeLine& take) {
  for (std::uint64_t offset = 0, size = file.size(); offset < size;) {
    const pb::Chunk chunk = TRY(file.read(offset));
    take_whole_lines(chunk.data(), take);
    const std::size_t whole = chunk.data().rfind('\n') + 1;
    offset = whole == 0 ? size : offset + whole;
  }
  return {};
}

/// Those of evenly spaced blocks, the first and the last included.
Result<> read_some_lines(const RunFile& file, std::uint64_t block, const TakeLine& take) {
  const std::uint64_t size = file.size();
  if (size <= most_points * block) {
    return read_all_lines(file, take);
  }
  for (std::uint64_t i = 0; i < most_points; ++i) {
    const pb::Chunk chunk = TRY(file.read((size - block) * i / (most_points - 1), block));
    const std::string_view text = chunk.data();
    take_whole_lines(text.substr(i == 0 ? 0 : text.find('\n') + 1), take);
  }
  return {};
}

struct Series {
  /// A step that is not beyond the last means that training went back there.
  void add(double step, double value) {
    while (!points.empty() && points.back().first >= step) {
      points.pop_back();
    }
    points.emplace_back(step, value);
  }

  void thin() {
    if (const std::size_t count = points.size(); count > most_points) {
      for (std::size_t i = 0; i < most_points; ++i) {
        points[i] = points[(count - 1) * i / (most_points - 1)];
      }
      points.resize(most_points);
    }
  }

  std::vector<std::pair<double, double>> points;
};

/// By trial, which may be "", and name.
using Collection = std::map<std::pair<std::string, std::string>, Series>;

Json collection_as_json(Collection collection) {
  Json list = Json::array();
  for (auto& [key, series] : collection) {
    series.thin();
    Json steps = Json::array();
    Json values = Json::array();
    for (const auto& [step, value] : series.points) {
      steps.push_back(step);
      values.push_back(value);
    }
    const Json number = Json::parse(key.first, nullptr, false);
    list.push_back({{"name", key.second},
                    {"trial", number.is_number()  ? number
                              : key.first.empty() ? Json()
                                                  : Json(key.first)},
                    {"steps", std::move(steps)},
                    {"values", std::move(values)}});
  }
  return list;
}

/// For a file with the step in its first column, and a series in each other.
Result<> collect_columns(const RunFile& file, Collection& collection) {
  std::vector<std::string> names;
  return read_some_lines(file, 384, [&](std::string_view line) {
    const std::vector<std::string> fields = csv_cells(line);
    const auto step = parse_number(fields.front());
    names = names.empty() ? fields : names;
    for (std::size_t i = 1; step && i < std::min(names.size(), fields.size()); ++i) {
      if (const auto value = parse_number(fields[i])) {
        collection[{"", names[i]}].add(*step, *value);
      }
    }
  });
}

void collect_row(std::string_view line, Collection& collection) {
  if (const std::optional<pb::Scalar> row = scalar_in_row(line); row && row->has_step()) {
    collection[{row->has_trial() ? JobId::of(*row).name() : "", row->name()}].add(row->step(),
                                                                                  row->value());
  }
}

/// Ranks mostly report alike, and a chart for each would swamp the page.
void keep_lowest_rank(Collection& collection) {
  std::uint32_t lowest = UINT32_MAX;
  for (const auto& [key, series] : collection) {
    lowest = std::min(lowest, rank_in_name(key.second));
  }
  std::erase_if(collection,
                [lowest](const auto& entry) { return rank_in_name(entry.first.second) > lowest; });
}

void add_throughput(Collection& collection) {
  constexpr std::size_t most_rates = 200;
  const auto& seconds = collection[{"", "seconds"}].points;
  const auto& evaluations = collection[{"", "evaluations"}].points;
  const std::size_t count = std::min(seconds.size(), evaluations.size());
  const std::size_t stride = 1 + count / most_rates;
  for (std::size_t i = stride; i < count; i += stride) {
    if (const double time = seconds[i].second - seconds[i - stride].second; time > 0) {
      collection[{"", "evaluations_per_second"}].add(
          seconds[i].first, (evaluations[i].second - evaluations[i - stride].second) / time);
    }
  }
}

}  // namespace

Result<Json> series_of_run(const ArtifactCalls& artifacts, const pb::Run& run) {
  Collection collection;
  // Around `train`, the winner is a training run in its output folder.
  const std::string folder =
      run.spec().experiment().has_job() && run.spec().experiment().has_train()
          ? "output/best/train@1/"
          : "";
  const RunFile file{artifacts, run.id(), folder + "metrics.csv"};
  if (!run.spec().experiment().has_train()) {
    TRY(read_some_lines(file, 1024, [&](std::string_view line) {
      if (line.starts_with(',') || line.starts_with("best,")) {
        collect_row(line, collection);
      }
    }));
    keep_lowest_rank(collection);
  } else {
    TRY(collect_columns(file, collection));
    TRY(collect_columns({artifacts, run.id(), folder + "validation.csv"}, collection));
    add_throughput(collection);
    std::erase_if(collection, [](const auto& entry) {
      return entry.second.points.empty() || entry.first.second == "time";
    });
  }
  return collection_as_json(std::move(collection));
}

Result<Json> series_of_trials(const ArtifactCalls& artifacts, const pb::Run& run,
                              const std::set<std::string, std::less<>>& trials) {
  Collection collection;
  TRY(read_all_lines({artifacts, run.id(), "metrics.csv"}, [&](std::string_view line) {
    if (trials.contains(line.substr(0, line.find(',')))) {
      collect_row(line, collection);
    }
  }));
  keep_lowest_rank(collection);
  return collection_as_json(std::move(collection));
}

}  // namespace troupe
