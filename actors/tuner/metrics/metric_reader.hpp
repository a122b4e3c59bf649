#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "actors/tuner/metrics/log_parser.hpp"
#include "actors/tuner/metrics/metric_file.hpp"
#include "messages/jobs.pb.h"

namespace troupe {

/// Reads a trial's metrics from what one process prints, writes or reports, and notices signs of
/// running out of memory.
class MetricReader {
public:
  /// It passes over the metrics that belong to other ranks. Make it before the process starts, with
  /// the folder and the placeholders of that process.
  MetricReader(const pb::StartAssignment& plan, std::uint32_t rank, const Path& folder = {},
               const Placeholders& values = {});

  /// These return whether there is anything new. `stream` is 1 or 2.
  bool hear(int stream, std::string_view text);
  bool poll_files(MetricFile::Writer writer = MetricFile::Writer::running);
  bool take_report(const std::map<std::string, double>& values, std::optional<double> step);
  /// The process has imported the Python package. Reports outweigh the log, so a doubtful line
  /// fails the trial only if none has come by the end.
  void expect_reports() { expects_reports_ = true; }
  /// Unless the process has `ended_by_itself`, an unfinished last line is left out.
  void finish(bool ended_by_itself = true);

  [[nodiscard]] bool follows_files() const;
  [[nodiscard]] bool has_refusal() const;
  /// Refuses all values, because they may be those of another trial's model.
  void refuse_shared_model(const std::string& why);
  void write_to(pb::RankState& state) const;

private:
  struct Followed {
    pb::Metric metric;
    /// Its place among the assignment's metrics.
    int index;
    ReadingBuilder builder;
    LogParser parser;
    std::optional<MetricFile> file;
    std::string refusal;
  };

  struct Stream {
    std::string unfinished;
    std::uint64_t row = 0;
  };

  bool read_line(std::string line, std::uint64_t row);
  [[nodiscard]] bool refuses(const Followed& followed) const;
  [[nodiscard]] std::string explain_absence(const Followed& followed) const;

  int metric_count_;
  std::vector<Followed> metrics_;
  std::array<Stream, 2> streams_;
  NameHints hints_;
  bool expects_reports_ = false;
  bool finished_ = false;
  bool out_of_memory_ = false;
  bool shared_model_ = false;
};

}  // namespace troupe
