#include "actors/worker/node/task_logs.hpp"

#include <algorithm>

#include "actors/runtime/files/folder.hpp"

namespace troupe {
namespace {

/// An ended process's log waits this long for room on the coordinator's disk.
constexpr Duration log_patience = 5min;

}  // namespace

TaskLogs::TaskLogs(std::shared_ptr<LocalTask> task)
    : task_(std::move(task)), logs_(2 * static_cast<std::size_t>(task_->plan().processes_size())) {}

const Spool& TaskLogs::spool(std::size_t log) const {
  return log < processes() ? task_->log(log) : task_->reports(log - processes());
}

void TaskLogs::note_end(std::size_t process) {
  for (const std::size_t log : {process, process + processes()}) {
    logs_[log].complete = true;
    logs_[log].delivered = spool(log).size() == 0;
  }
}

bool TaskLogs::all_ended() const { return std::ranges::all_of(logs_, &Log::complete); }

bool TaskLogs::all_delivered() const { return std::ranges::all_of(logs_, &Log::delivered); }

std::optional<TaskLogs::Piece> TaskLogs::next(pb::WriteFiles& request) {
  for (std::size_t tried = 0; tried < logs_.size() && !task_->abandoned(); ++tried) {
    const std::size_t index = turn_++ % logs_.size();
    if (const Log& log = logs_[index];
        !log.delivered && (log.complete || spool(index).size() > log.sent)) {
      return read(index, request);
    }
  }
  return std::nullopt;
}

TaskLogs::Piece TaskLogs::read(std::size_t log, pb::WriteFiles& request) const {
  const pb::StartTask& plan = task_->plan();
  const std::uint64_t sent = logs_[log].sent;
  const bool reports = log >= processes();
  const std::string path = log_path({plan.id().unit(), plan.id().attempt(),
                                     plan.processes(static_cast<int>(log % processes())).rank()});
  request.set_run(plan.id().run());
  pb::FilePiece& piece = reports ? *request.mutable_reports() : *request.add_pieces();
  piece.mutable_file()->set_path(reports ? "receipts/" + path : path);
  piece.set_offset(sent);
  piece.set_data(spool(log).read(sent, piece_size));
  if (reports) {
    piece.mutable_data()->resize(piece.data().rfind('\n') + 1);
  }
  const std::uint64_t end = sent + piece.data().size();
  piece.set_last(logs_[log].complete && end == spool(log).size());
  return {log, end, piece.last()};
}

bool TaskLogs::note_answer(const Piece& piece, const Result<pb::Done>& written, Instant now) {
  Log& log = logs_[piece.log];
  if (written) {
    log.sent = piece.end;
    spool(piece.log).discard_before(piece.end);
    log.failing_since.reset();
  } else if (written.error().fault != Fault::unreachable && log.complete && !log.failing_since) {
    log.failing_since = now;
    task_->notes().warn("a log waits to be stored: " + written.error().message);
  }
  const bool hopeless = now - log.failing_since.value_or(now) > log_patience;
  if (hopeless) {
    task_->notes().warn("a log is cut short: " + written.error().message);
  }
  log.delivered = (written && piece.last) || hopeless;
  return log.delivered;
}

}  // namespace troupe
