#include "apps/dashboard/series.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <atomic>

namespace troupe {

struct SeriesReader::Kept {
  explicit Kept(MetricScan empty) : scan(std::move(empty)) {}

  std::mutex mutex;
  MetricScan scan;
  std::atomic<std::size_t> points = 0;
  std::uint64_t last_use = 0;
};

namespace {

using ChartPoints = std::vector<MetricCurve::Point>;

Json points_as_json(const ChartPoints& points, bool with_times) {
  const auto list_of = [&](double MetricCurve::Point::* field) {
    Json list = Json::array();
    for (const MetricCurve::Point& point : points) {
      list.push_back(point.*field);
    }
    return list;
  };
  Json series{{"steps", list_of(&MetricCurve::Point::step)},
              {"values", list_of(&MetricCurve::Point::value)}};
  if (with_times) {
    series["times"] = list_of(&MetricCurve::Point::time);
  }
  if (std::ranges::any_of(points,
                          [](const MetricCurve::Point& point) { return point.weight > 1; })) {
    series["means"] = list_of(&MetricCurve::Point::mean);
  }
  for (const MetricCurve::Point& point : points) {
    if (!std::isfinite(point.value)) {
      series["not_finite"] = std::isnan(point.value) ? "NaN" : "infinite";
    }
  }
  return series;
}

/// From the totals of both, at the steps that both have kept.
ChartPoints throughput(const ChartPoints& seconds, const ChartPoints& evaluations) {
  constexpr std::size_t most_rates = 200;
  const std::size_t stride = 1 + seconds.size() / most_rates;
  ChartPoints rates;
  std::optional<std::pair<double, double>> before;
  for (std::size_t i = 0; i < seconds.size(); i += stride) {
    const double step = seconds[i].step;
    const double total = seconds[i].value;
    const auto count = std::ranges::lower_bound(evaluations, step, {}, &MetricCurve::Point::step);
    if (count == evaluations.end() || count->step != step) {
      continue;
    }
    if (before && total > before->first) {
      rates.push_back({step, 0, (count->value - before->second) / (total - before->first)});
    }
    before.emplace(total, count->value);
  }
  return rates;
}

void add_series(Json& list, const MetricScan& scan, bool with_times) {
  for (const auto& [job, trial] : scan.trials()) {
    const Json number = Json::parse(job, nullptr, false);
    const Json word = job.empty() ? Json() : Json(job);
    const auto add = [&](const std::string& name, const ChartPoints& points) {
      if (!points.empty()) {
        list.push_back({{"name", name}, {"trial", number.is_number() ? number : word}});
        list.back().update(points_as_json(points, with_times));
        if (with_times && trial.began) {
          list.back()["reported"] = *trial.began + points.back().time;
        }
      }
      return !points.empty();
    };
    for (const auto& [name, curve] : trial.curves) {
      if (add(name, curve.for_chart()) && curve.times_gone_back() > 0) {
        list.back()["times_gone_back"] = curve.times_gone_back();
        for (const ChartPoints& stretch : curve.abandoned()) {
          list.back()["abandoned"].push_back(points_as_json(stretch, with_times));
        }
      }
    }
    if (!with_times && trial.curves.contains("seconds") && trial.curves.contains("evaluations")) {
      add("evaluations_per_second", throughput(trial.curves.at("seconds").for_chart(),
                                               trial.curves.at("evaluations").for_chart()));
    }
  }
}

}  // namespace

std::shared_ptr<SeriesReader::Kept> SeriesReader::scan_for(const Key& key,
                                                           MetricScan::Layout layout) {
  constexpr std::size_t most_scans = 256;
  constexpr std::size_t most_points = 2'000'000;
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Kept>& slot = scans_[key];
  if (!slot) {
    slot = std::make_shared<Kept>(MetricScan(layout, std::get<MetricSelection>(key)));
  }
  std::shared_ptr<Kept> wanted = slot;
  wanted->last_use = ++uses_;
  std::size_t points = 0;
  for (const auto& [other, kept] : scans_) {
    points += kept->points;
  }
  while (scans_.size() > 1 && (scans_.size() > most_scans || points > most_points)) {
    const auto oldest = std::ranges::min_element(
        scans_, {}, [](const auto& entry) { return entry.second->last_use; });
    points -= std::min<std::size_t>(points, oldest->second->points);
    scans_.erase(oldest);
  }
  return wanted;
}

Result<Json> SeriesReader::read(const ArtifactCalls& artifacts, const pb::Run& run,
                                const MetricSelection& selection) {
  const pb::Experiment& experiment = run.spec().experiment();
  const bool of_training = experiment.has_train() && selection.trials.empty();
  // Around `train`, the winner is a training run in its output folder.
  const std::string folder = of_training && experiment.has_job() ? "output/best/train@1/" : "";
  std::vector paths{folder + "metrics.csv"};
  if (of_training) {
    paths.push_back(folder + "validation.csv");
  }
  Json list = Json::array();
  for (const std::string& path : paths) {
    const auto kept =
        scan_for({run.folder(), run.submitted(), path, selection},
                 of_training ? MetricScan::Layout::columns : MetricScan::Layout::rows);
    const std::scoped_lock lock(kept->mutex);
    TRY(kept->scan.catch_up({artifacts, run.id(), path}));
    kept->points = kept->scan.points();
    add_series(list, kept->scan, !of_training);
  }
  // Both of a training's files have this, and the first has it for every generation.
  const auto is_steps = [](const Json& series) { return series["name"] == "steps"; };
  if (of_training && std::count_if(list.begin(), list.end(), is_steps) > 1) {
    list.erase(std::find_if(list.rbegin(), list.rend(), is_steps).base() - 1);
  }
  return list;
}

}  // namespace troupe
