#include "actors/node/assignment_logs.hpp"

#include <algorithm>

#include "actors/store/files/folder.hpp"

namespace troupe {
namespace {

/// An ended process's log waits this long for room on the coordinator's disk.
constexpr Duration log_patience = 5min;

Spool& spool_of(LocalAssignment& assignment, std::size_t log) {
  const std::size_t processes = assignment.plan().processes_size();
  return log < processes ? assignment.log(log) : assignment.reports(log - processes);
}

}  // namespace

AssignmentLogs::AssignmentLogs(std::shared_ptr<LocalAssignment> assignment)
    : assignment_(std::move(assignment)),
      logs_(2 * static_cast<std::size_t>(assignment_->plan().processes_size())) {}

void AssignmentLogs::note_end(std::size_t process) {
  for (const std::size_t log : {process, process + processes()}) {
    logs_[log].complete = true;
    logs_[log].delivered = spool_of(*assignment_, log).size() == 0;
  }
}

bool AssignmentLogs::all_ended() const { return std::ranges::all_of(logs_, &Log::complete); }

bool AssignmentLogs::all_delivered() const { return std::ranges::all_of(logs_, &Log::delivered); }

std::optional<AssignmentLogs::Piece> AssignmentLogs::next() {
  for (std::size_t tried = 0; tried < logs_.size() && !assignment_->abandoned(); ++tried) {
    const std::size_t index = turn_++ % logs_.size();
    const Spool& spool = spool_of(*assignment_, index);
    if (const Log& log = logs_[index];
        !log.delivered && (log.complete || spool.size() > log.sent)) {
      const std::uint64_t end = std::min(spool.size(), log.sent + piece_size);
      return Piece{index, log.sent, end, log.complete && end == spool.size(),
                   !spool.is_in_memory(log.sent, end - log.sent)};
    }
  }
  return std::nullopt;
}

pb::WriteFiles AssignmentLogs::read(LocalAssignment& assignment, Piece& piece) {
  const pb::StartAssignment& plan = assignment.plan();
  const auto log = static_cast<int>(piece.log);
  const bool reports = log >= plan.processes_size();
  const std::string path =
      log_path({plan.has_service() ? JobId() : JobId::of(plan.id()), plan.id().attempt(),
                plan.processes(log % plan.processes_size()).rank()});
  pb::WriteFiles request;
  request.set_run(plan.id().run());
  pb::FilePiece& part = reports ? *request.mutable_reports() : *request.add_pieces();
  part.mutable_file()->set_path(reports ? "receipts/" + path : path);
  part.set_offset(piece.start);
  part.set_data(spool_of(assignment, piece.log).read(piece.start, piece.end - piece.start));
  if (reports) {
    part.mutable_data()->resize(part.data().rfind('\n') + 1);
    piece.end = piece.start + part.data().size();
  }
  part.set_last(piece.last);
  return request;
}

bool AssignmentLogs::note_answer(const Piece& piece, const Result<pb::Done>& written, Instant now) {
  Log& log = logs_[piece.log];
  if (written) {
    log.sent = piece.end;
    spool_of(*assignment_, piece.log).discard_before(piece.end);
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
