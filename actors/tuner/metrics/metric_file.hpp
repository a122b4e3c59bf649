#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "actors/experiment/command.hpp"
#include "actors/tuner/metrics/metric_formats.hpp"

namespace troupe {

/// Follows the file that `metric.file` matches, while a process writes or rewrites it. What the
/// matching files held before the process started belongs to others, and is passed over.
class MetricFile {
public:
  enum class Writer : std::uint8_t { running, stopped, finished };
  using Take = std::function<void(const Sample&)>;

  /// A relative path starts at `folder`.
  MetricFile(pb::Metric metric, Path folder, const Placeholders& values);

  /// Passes on what is new. A last line without an end counts only once the writer has finished.
  Result<> poll(Writer writer, const Take& take);

  /// Why there has been no value.
  [[nodiscard]] std::string explain_absence() const;

private:
  /// How long a file was, and a hash of its first and last bytes up to there.
  struct Prefix {
    std::uint64_t size = 0;
    std::uint64_t hash = 0;
  };

  struct Followed {
    std::int64_t modified = 0;
    std::uint64_t size = 0;
    /// What it held before the process began, for as long as it still does.
    Prefix inherited;
    bool touched = false;
    Prefix read;
    std::unique_ptr<MetricFormat> format;
    std::string unparsed;
    /// Hashes of the values that were passed on. After a rewrite, `repeated` of them have come
    /// again.
    std::vector<std::uint64_t> taken;
    std::size_t repeated = 0;
  };

  [[nodiscard]] std::vector<std::string> matches() const;
  Result<> follow(const std::string& name, Followed& file, Writer writer, const Take& take);
  Result<std::vector<Sample>> parse(Followed& file, bool complete);
  Result<> pass_on(const std::string& name, Followed& file, const std::vector<Sample>& samples,
                   const Take& take);

  pb::Metric metric_;
  Path folder_;
  std::string pattern_;
  std::string shown_pattern_;
  std::map<std::string, Followed> files_;
  /// The file that the latest value came from.
  std::string source_;
  NameHints hints_;
};

}  // namespace troupe
