#pragma once

#include <sys/ioctl.h>

#include <array>
#include <optional>

#include "actors/node/own_launch.hpp"
#include "messages/jobs.pb.h"
#include "troupe/time.hpp"

namespace troupe {

/// Sends one rank's output where torchrun would: to the launcher's own streams, to files, or both.
class RankConsole {
public:
  /// If the launcher's output is so far behind that it cannot be kept, printing waits for it. That
  /// holds the rank back, but only until `stop` is requested or its time is up.
  static Result<RankConsole> open(const OwnLaunch& launch, const pb::StartAssignment& assignment,
                                  const pb::ProcessPlan& process, const Cancellation& stop);

  /// Of this rank in this attempt, if logs are kept.
  [[nodiscard]] const Path& folder() const { return folder_; }

  /// The size of the launcher's terminal, if torchrun would let the rank write straight to one.
  [[nodiscard]] std::optional<winsize> terminal(int stream) const;

  /// Holds back an unfinished line, so that ranks do not cut into each other's.
  void print(int stream, std::string_view text);
  [[nodiscard]] bool holds_back() const;
  void flush();

private:
  struct Stream {
    Fd file;
    bool shown = false;
    bool teed = false;
    std::string prefix;
    Fd filtered;
    std::vector<std::string> filters;
    std::string unfinished;
    bool at_line_start = true;
  };

  void show(int stream, std::string_view text);

  const Cancellation* stop_ = nullptr;
  Instant time_limit_ = Instant::max();
  Path folder_;
  std::array<Stream, 2> streams_;
};

}  // namespace troupe
