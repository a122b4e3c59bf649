#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "actors/tuner/metrics/name_hints.hpp"
#include "actors/tuner/metrics/reading_builder.hpp"
#include "troupe/error.hpp"

namespace troupe {

/// Reads one metric from a file of one format, as that file grows.
class MetricFormat {
public:
  virtual ~MetricFormat() = default;

  /// Takes whole records off the front of `bytes`, and leaves the rest for later, unless the file
  /// is `complete`. The names of other metrics go to `hints`.
  virtual Result<std::vector<Sample>> take(std::string& bytes, bool complete, NameHints& hints) = 0;
  /// Whether a writer begins a further file in the same folder to go on with its series.
  [[nodiscard]] virtual bool spans_files() const { return false; }
};

/// Tells TensorBoard's events, JSON lines and CSV apart by the start of a file. Null while that is
/// too short to tell.
std::unique_ptr<MetricFormat> format_of(std::string_view start, bool complete,
                                        const pb::Metric& metric);

}  // namespace troupe
