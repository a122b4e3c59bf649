#include "apps/reports/log_reader.hpp"

#include <unistd.h>

#include <algorithm>

#include "actors/base/output.hpp"
#include "actors/experiment/sweep.hpp"

namespace troupe {
namespace {

constexpr std::size_t bytes_per_poll = 4 * piece_size;
constexpr std::size_t longest_line = std::size_t{64} << 10;

/// Where the last `lines` lines of a log begin. It reads backwards from the end.
Result<std::uint64_t> start_of_tail(const ArtifactCalls& artifacts, pb::ReadFile request,
                                    std::uint64_t size, std::uint64_t lines) {
  if (lines == 0 || size == 0) {
    return size;
  }
  // The last byte begins no line, even if it ends one.
  for (std::uint64_t end = size - 1; end > 0; end = request.offset()) {
    request.set_size(std::min<std::uint64_t>(end, longest_line));
    request.set_offset(end - request.size());
    const pb::Chunk chunk = TRY(artifacts.read(request));
    for (std::size_t at = chunk.data().size(); at > 0; --at) {
      if (chunk.data()[at - 1] == '\n' && --lines == 0) {
        return request.offset() + at;
      }
    }
  }
  return 0;
}

}  // namespace

Result<std::map<LogName, pb::FileEntry>> LogReader::list(const ArtifactCalls& artifacts) const {
  std::map<LogName, pb::FileEntry> logs;
  TRY(list_into(logs, artifacts, filter_.trial));
  return logs;
}

Result<> LogReader::list_into(std::map<LogName, pb::FileEntry>& logs,
                              const ArtifactCalls& artifacts, std::optional<JobId> job) const {
  const std::string folder = with_output_ ? "" : "logs" + (job ? '/' + job->name() : "");
  for (pb::FileEntry& entry : TRY(list_all(artifacts, run_, folder))) {
    const auto name = parse_log_path(entry.path());
    if (name && name->rank == filter_.rank.value_or(name->rank) &&
        name->attempt == filter_.attempt.value_or(name->attempt) &&
        (!filter_.after_attempt || name->attempt > *filter_.after_attempt)) {
      logs.emplace(*name, std::move(entry));
    }
  }
  return {};
}

Result<> LogReader::find_unread(const ArtifactCalls& artifacts) {
  // If this call fails, the next one looks at every trial.
  std::optional<std::set<std::uint64_t>> busy = std::exchange(busy_, std::nullopt);
  if (pages_) {
    changes_.set_run(run_);
    TRY(for_each_trial(pages_, changes_, [&](const pb::TrialRecord& row) {
      row.status() == pb::Run::RUNNING ? void(running_.insert(row.index()))
                                       : void(running_.erase(row.index()));
      if (busy) {
        busy->insert(row.index());
      }
    }));
  }
  // The job of `run_best` is no trial, so no row says whether it is running.
  TRY(list_into(unread_, artifacts, busy ? best_job : filter_.trial));
  for (const std::uint64_t trial : busy.value_or(std::set<std::uint64_t>())) {
    TRY(list_into(unread_, artifacts, JobId{.trial = trial}));
  }
  if (pages_) {
    busy_ = running_;
  }
  return {};
}

Result<bool> LogReader::poll(const ArtifactCalls& artifacts, const Take& take) {
  const bool listed_earlier = !unread_.empty();
  if (!listed_earlier) {
    TRY(find_unread(artifacts));
  }
  if (filter_.tail && !untailed_) {
    untailed_.emplace();
    for (const auto& [name, entry] : unread_) {
      untailed_->insert(name);
    }
  }
  for (std::size_t bytes = 0; !unread_.empty() && bytes < bytes_per_poll;) {
    const auto& [name, entry] = *unread_.begin();
    std::uint64_t& offset = offsets_[name];
    pb::ReadFile request;
    request.set_run(run_);
    request.set_path(entry.path());
    if (untailed_ && untailed_->contains(name)) {
      offset = TRY(start_of_tail(artifacts, request, entry.size(), filter_.tail.value_or(0)));
      untailed_->erase(name);
    }
    request.set_offset(offset);
    const pb::Chunk chunk = offset < entry.size() ? TRY(artifacts.read(request)) : pb::Chunk();
    if (chunk.data().empty()) {
      unread_.erase(unread_.begin());
      continue;
    }
    take(name, chunk.data());
    offset += chunk.data().size();
    bytes += chunk.data().size();
  }
  return listed_earlier || !unread_.empty();
}

LogPrinter::LogPrinter(const pb::Run& run, const LogFilter& filter) {
  const pb::Job& job =
      (filter.trial == best_job ? run.spec().best() : run.spec().experiment()).job();
  names_trials_ = run.spec().experiment().has_tune() && !filter.trial;
  names_workers_ = !run.spec().experiment().has_job() && !filter.rank;
  names_ranks_ = !filter.rank && (!job.groups().empty() || job.procs_per_node() > 1 ||
                                  std::max(job.nodes().min(), job.nodes().max()) > 1);
}

std::string LogPrinter::label(const LogName& log) const {
  if (names_workers_) {
    return log.rank == 0 ? "" : fmt::format("[rank {}] ", log.rank);
  }
  return (names_trials_ ? fmt::format("[trial {}] ", log.job.name()) : "") +
         (names_ranks_ ? fmt::format("[rank {}] ", log.rank) : "");
}

bool LogPrinter::closed() { return Output::of(STDOUT_FILENO).is_closed(); }

bool LogPrinter::has_room() { return Output::of(STDOUT_FILENO).has_room(50ms); }

void LogPrinter::print(const LogName& log, std::string_view text) {
  if (last_ && last_->job == log.job && last_->attempt > 0 && last_->attempt < log.attempt) {
    finish();
    Output::of(STDERR_FILENO).say(fmt::format("---- attempt {}\n", log.attempt));
  }
  last_ = log;
  if (!names_trials_ && !names_ranks_ && !names_workers_) {
    Output::of(STDOUT_FILENO).print(std::string(text));
    return;
  }
  const std::string prefix = label(log);
  std::string lines;
  std::string& line = open_lines_[log];
  for (const char c : text) {
    line += c;
    if (c == '\n' || line.size() >= longest_line) {
      lines += prefix + std::exchange(line, {}) + (c == '\n' ? "" : "\n");
    }
  }
  Output::of(STDOUT_FILENO).print(std::move(lines));
}

void LogPrinter::finish() {
  for (const auto& [log, line] : std::exchange(open_lines_, {})) {
    if (!line.empty()) {
      Output::of(STDOUT_FILENO).print(label(log) + line + '\n');
    }
  }
}

}  // namespace troupe
