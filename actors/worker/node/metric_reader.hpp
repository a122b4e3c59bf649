#pragma once

#include <array>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "messages/jobs.pb.h"
#include "troupe/error.hpp"

namespace re2 {
class RE2;
}  // namespace re2

namespace troupe {

/// Reads a trial's metrics, and signs of running out of memory, from what one process prints.
class MetricReader {
public:
  /// It passes over the metrics that belong to other ranks.
  MetricReader(const pb::StartTask& plan, std::uint32_t rank);

  /// These return whether there is anything new. `stream` is 1 or 2.
  bool hear(int stream, std::string_view text);
  bool finish();
  bool take_report(const std::string& name, double value, std::optional<double> step);

  void write_to(pb::RankState& state) const;

private:
  /// Ways of saying a value, from the weakest. Once a stronger has been seen, only it counts.
  enum class Form : std::uint8_t { none, qualified, before_name, after_space, assigned, reported };

  struct Found {
    double value;
    Form form;
  };

  struct Followed {
    pb::Metric metric;
    bool here = false;
    std::shared_ptr<const re2::RE2> pattern;
    pb::Reading reading;
    Form form = Form::none;
    std::optional<double> step;
    std::uint64_t last_kept = 0;
  };

  bool read_line(std::string_view line);
  static std::optional<Found> find(std::string_view line, const std::string& name, bool as_unit);
  static bool add(Followed& followed, Found found);
  bool note_names(std::string_view line);

  std::vector<Followed> metrics_;
  std::array<std::string, 2> unfinished_;
  std::set<std::string> names_;
  bool out_of_memory_ = false;
};

/// Fails unless it is a regular expression with a group.
Result<> check_metric_pattern(const std::string& pattern);

/// How many processes the kernel has killed for want of memory.
std::uint64_t count_of_oom_kills();

}  // namespace troupe
