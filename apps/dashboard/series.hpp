#pragma once

#include <memory>
#include <mutex>
#include <tuple>

#include "apps/dashboard/metric_scan.hpp"
#include "apps/reports/console.hpp"

namespace troupe {

/// Gives runs' metrics as charts want them. It keeps its latest scans, so that a page that stays
/// open costs only what has been written since it last asked. Any thread may call it.
class SeriesReader {
public:
  /// A list of series, as docs/dashboard.md describes them.
  Result<Json> read(const ArtifactCalls& artifacts, const pb::Run& run,
                    const MetricSelection& selection);

private:
  struct Kept;
  /// The run's folder, when it was submitted, the file's path there, and the part that is read.
  using Key = std::tuple<std::string, double, std::string, MetricSelection>;

  std::shared_ptr<Kept> scan_for(const Key& key, MetricScan::Layout layout);

  std::mutex mutex_;
  std::map<Key, std::shared_ptr<Kept>> scans_;
  std::uint64_t uses_ = 0;
};

}  // namespace troupe
