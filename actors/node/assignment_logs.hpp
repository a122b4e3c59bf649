#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "actors/node/process_launcher.hpp"

namespace troupe {

/// How much of an assignment's logs the coordinator has. Each process has two: its output and its
/// reports.
class AssignmentLogs {
public:
  struct Piece {
    std::size_t log = 0;
    /// Where it starts and ends in that log.
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    bool last = false;
    /// Reading it may block.
    bool on_disk = false;
  };

  explicit AssignmentLogs(std::shared_ptr<LocalAssignment> assignment);

  /// The process will add nothing more.
  void note_end(std::size_t process);
  [[nodiscard]] bool all_ended() const;
  [[nodiscard]] bool all_delivered() const;

  /// Chooses the next piece, taking from each log in turn. Nothing if none is waiting.
  std::optional<Piece> next();
  /// Returns the request that stores the piece. Any thread may call it.
  static pb::WriteFiles read(LocalAssignment& assignment, Piece& piece);
  /// Returns whether that log is now done with.
  bool note_answer(const Piece& piece, const Result<pb::Done>& written, Instant now);

private:
  struct Log {
    std::uint64_t sent = 0;
    std::optional<Instant> failing_since;
    /// Its process has ended, and then: the coordinator has all of it on disk.
    bool complete = false;
    bool delivered = false;
  };

  [[nodiscard]] std::size_t processes() const { return logs_.size() / 2; }

  std::shared_ptr<LocalAssignment> assignment_;
  /// The output of each process, and then the reports of each.
  std::vector<Log> logs_;
  std::size_t turn_ = 0;
};

}  // namespace troupe
