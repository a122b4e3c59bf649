#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "actors/experiment/trial_rows.hpp"
#include "actors/store/files/folder.hpp"
#include "actors/store/files/remote_folder.hpp"

namespace troupe {

struct LogFilter {
  std::optional<JobId> trial = {};
  std::optional<std::uint32_t> rank = {};
  std::optional<std::uint32_t> attempt = {};
  /// Attempts up to this one are left out.
  std::optional<std::uint32_t> after_attempt = {};
  /// Of each log that is there at first, only so many lines from its end.
  std::optional<std::uint64_t> tail = {};
};

/// Reads a run's logs as they grow, each byte once.
class LogReader {
public:
  using Take = std::function<void(const LogName& log, std::string_view text)>;

  LogReader(const pb::Run& run, LogFilter filter)
      : run_(run.id()),
        with_output_(!run.spec().experiment().has_job() && !filter.after_attempt),
        filter_(filter) {}

  /// Has each later poll look only at the trials that have run since the one before, so that
  /// following a sweep costs nothing for those that have ended. Null undoes that.
  void follow_trials(TrialPages pages) {
    pages_ = std::move(pages);
    busy_.reset();
  }

  /// Reads a few MiB at most. Returns whether more is waiting.
  Result<bool> poll(const ArtifactCalls& artifacts, const Take& take);
  [[nodiscard]] Result<std::map<LogName, pb::FileEntry>> list(const ArtifactCalls& artifacts) const;

private:
  Result<> list_into(std::map<LogName, pb::FileEntry>& logs, const ArtifactCalls& artifacts,
                     std::optional<JobId> job) const;
  Result<> find_unread(const ArtifactCalls& artifacts);

  TrialPages pages_;
  pb::ListTrials changes_;
  std::set<std::uint64_t> running_;
  /// Trials whose logs may have grown. Absent if any may have.
  std::optional<std::set<std::uint64_t>> busy_;
  std::string run_;
  /// Whether to read a training's `output.log` too.
  bool with_output_;
  LogFilter filter_;
  std::map<LogName, std::uint64_t> offsets_;
  /// The logs of the first listing whose tails have yet to be found.
  std::optional<std::set<LogName>> untailed_;
  /// From the last listing, less those that have been read to their end.
  std::map<LogName, pb::FileEntry> unread_;
};

/// Writes logs to stdout. Where several processes are shown, each line says whose it is.
class LogPrinter {
public:
  LogPrinter(const pb::Run& run, const LogFilter& filter);

  void print(const LogName& log, std::string_view text);
  /// Ends the lines that are still open.
  void finish();
  /// Whether the program that was reading stdout has gone.
  [[nodiscard]] static bool closed();
  /// Waits a moment for that program to catch up. Logs stay on disk, so the caller should read no
  /// more of them until it has.
  [[nodiscard]] static bool has_room();

private:
  [[nodiscard]] std::string label(const LogName& log) const;

  bool names_trials_;
  /// The run is a service, whose workers' lines say which worker they come from.
  bool names_workers_ = false;
  bool names_ranks_;
  std::map<LogName, std::string> open_lines_;
  std::optional<LogName> last_;
};

}  // namespace troupe
