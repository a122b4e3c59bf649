#include "actors/node/assignment_logs.hpp"

#include <algorithm>

#include "actors/store/files/folder.hpp"

namespace troupe {
namespace {

/// An ended process's log waits this long for room on the coordinator's disk.
constexpr Duration log_patience = 5min;

}  // namespace

AssignmentLogs::AssignmentLogs(std::shared_ptr<LocalAssignment> assignment)
    : assignment_(std::move(assignment)),
      logs_(2 * static_cast<std::size_t>(assignment_->plan().processes_size())) {}

const Spool& AssignmentLogs::spool(std::size_t log) const {
  return log < processes() ? assignment_->log(log) : assignment_->reports(log - processes());
}

void AssignmentLogs::note_end(std::size_t process) {
  for (const std::size_t log : {process, process + processes()}) {
    logs_[log].complete = true;
    logs_[log].delivered = spool(log).size() == 0;
  }
}

bool AssignmentLogs::all_ended() const { return std::ranges::all_of(logs_, &Log::complete); }

bool AssignmentLogs::all_delivered() const { return std::ranges::all_of(logs_, &Log::delivered); }

std::optional<AssignmentLogs::Piece> AssignmentLogs::next(pb::WriteFiles& request) {
  for (std::size_t tried = 0; tried < logs_.size() && !assignment_->abandoned(); ++tried) {
    const std::size_t index = turn_++ % logs_.size();
    if (const Log& log = logs_[index];
        !log.delivered && (log.complete || spool(index).size() > log.sent)) {
      return read(index, request);
    }
  }
  return std::nullopt;
}

AssignmentLogs::Piece AssignmentLogs::read(std::size_t log, pb::WriteFiles& request) const {
  const pb::StartAssignment& plan = assignment_->plan();
  const std::uint64_t sent = logs_[log].sent;
  const bool reports = log >= processes();
  const std::string path =
      log_path({plan.has_service() ? JobId() : JobId::of(plan.id()), plan.id().attempt(),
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

bool AssignmentLogs::note_answer(const Piece& piece, const Result<pb::Done>& written, Instant now) {
  Log& log = logs_[piece.log];
  if (written) {
    log.sent = piece.end;
    spool(piece.log).discard_before(piece.end);
    log.failing_since.reset();
  } else if (written.error().fault != Fault::unreachable && log.complete && !log.failing_since) {
    log.failing_since = now;
    assignment_->notes().warn("a log waits to be stored", written.error().message);
  }
  const bool hopeless = now - log.failing_since.value_or(now) > log_patience;
  if (hopeless) {
    assignment_->notes().warn("a log is cut short", written.error().message);
  }
  log.delivered = (written && piece.last) || hopeless;
  return log.delivered;
}

}  // namespace troupe
