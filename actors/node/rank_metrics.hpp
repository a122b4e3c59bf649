#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "actors/node/assignment_notes.hpp"
#include "actors/node/shared_folder_watch.hpp"
#include "actors/node/spool.hpp"
#include "actors/tuner/metrics/metric_reader.hpp"
#include "troupe/time.hpp"

namespace troupe {

/// Takes what one process says about its training, and passes it on. A trial's metrics and the
/// latest report go into the assignment's notes. Every reported value goes into `reports`, as a row
/// for the run's metrics.csv.
class RankMetrics {
public:
  RankMetrics(const pb::StartAssignment& assignment, int process, AssignmentNotes& notes,
              Spool& reports)
      : assignment_(assignment), process_(process), notes_(notes), reports_(reports) {}

  /// Just before the process starts, in that folder.
  void begin(const Path& folder, const Placeholders& values);
  void hear(int stream, std::string_view text);
  void take_report(const nlohmann::json& report);
  void expect_reports();

  /// Reads the metric's file, if it is time to.
  void poll();
  [[nodiscard]] Instant next_poll() const { return next_poll_; }

  /// The process is about to be stopped. What it says from now on is no result of its trial: it may
  /// be the traceback of an interruption, or the value of half an epoch.
  void stop_reading();
  /// After its end.
  void finish(bool by_sigkill);

private:
  void tell();
  void end_reading(bool ended_by_itself, bool by_sigkill);
  void keep(const std::map<std::string, double>& values, std::optional<std::uint64_t> step);
  void note_latest(const std::map<std::string, double>& values, std::optional<std::uint64_t> step);

  const pb::StartAssignment& assignment_;
  int process_;
  AssignmentNotes& notes_;
  Spool& reports_;
  /// Only for a trial.
  std::optional<MetricReader> reader_;
  std::optional<SharedFolderWatch> folder_watch_;
  std::uint64_t oom_kills_before_ = 0;
  Instant told_;
  Instant next_poll_ = Instant::max();

  std::optional<std::uint64_t> latest_step_;
  /// How often each name was reported, which stands in for the step until one is given.
  std::map<std::string, std::uint64_t> counts_;
  /// Rows for which the node's disk had no room.
  std::string unspooled_;
};

}  // namespace troupe
