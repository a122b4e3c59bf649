#pragma once

#include <sys/ioctl.h>

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "actors/process/exit_status.hpp"
#include "actors/process/helper.hpp"
#include "troupe/workplace.hpp"

namespace troupe {

namespace pb {
class Spare;
}  // namespace pb

/// Runs a user's programs in a workplace, one at a time, under a keeper that it reuses. Every call
/// blocks. What the program prints goes to the workplace, and the end of it is kept.
class Program {
public:
  enum class Event : std::uint8_t { exited, readable, timed_out, cancelled };

  explicit Program(const Workplace& workplace) : workplace_(workplace) {}
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  /// Returns once the keeper and everything below it are gone.
  ~Program() { dismiss_keeper(); }

  /// `extra` descriptors become the program's 3, 4 and so on. With `spare`, the program is forked
  /// from that warm interpreter.
  Result<> start(const std::vector<std::string>& argv, std::span<const int> extra = {},
                 const pb::Spare* spare = nullptr);

  /// Runs a tool such as git or tar to its end, and returns its stdout. Unless it succeeds within
  /// `limit`, the error says how it ended, and has the end of its stderr as the detail. The error
  /// calls it `name`, or else by its first word.
  Result<std::string> run(const std::vector<std::string>& argv, Duration limit,
                          std::string_view name = "");

  /// Waits for the program's end, or for `also` or `another` to become readable. A program that
  /// timed out or was cancelled is still running.
  Event wait(Instant deadline, int also = -1, int another = -1);

  /// Signals the program and all that it started, which may then outlive it until `stop`.
  void terminate(int signal);

  /// Gives the program `grace` to end by itself, then kills it and all that it started.
  void stop(Duration grace = {});

  /// A private folder, which the keeper deletes however this process ends.
  Result<Path> scratch_folder();

  /// Leaves the last line of stdout out of what goes to the workplace, as it is a result.
  void hold_back_last_line() { holds_back_last_line_ = true; }

  /// Gives programs this process's stdin, stdout and stderr. Nothing of their output is then kept.
  void share_streams() { shares_streams_ = true; }

  /// Programs get this as their stdin, which must be open when they start.
  void read_from(int descriptor) { stdin_ = descriptor; }

  /// Takes the output in place of the workplace, with its stream's descriptor.
  std::function<void(int stream, std::string_view text)> on_output;

  /// Is told the program's id, and again once a spare has forked it.
  std::function<void(pid_t)> on_start;

  /// What the next program finds around it.
  struct Surroundings {
    /// For stdout and stderr: a terminal of this size in place of a pipe.
    std::array<std::optional<winsize>, 2> terminals = {};
    /// If `own_folder` is set, the program sees it at the path of `shared_folder`.
    Path own_folder = {};
    Path shared_folder = {};
  };

  Surroundings surroundings;

  struct Limits {
    /// For each program's whole tree. 0: none.
    std::uint64_t memory = 0;
    Path cgroup = {};
    /// The lock on the node's folder, which the keeper holds open, and the node's LeaseClock.
    std::vector<int> node_descriptors = {};
    /// Ends the program as soon as that clock says that the node has lost its coordinator.
    bool needs_contact = false;
  };

  /// Set these before the first `start`. Only `memory` and `needs_contact` may change afterwards.
  Limits& limits() { return limits_; }
  [[nodiscard]] bool out_of_memory() const { return out_of_memory_; }
  [[nodiscard]] bool lease_ran_out() const { return lease_ran_out_; }
  [[nodiscard]] bool keeper_signalled() const { return keeper_signalled_; }
  [[nodiscard]] bool keeper_lost() const { return keeper_lost_; }
  /// Whether the latest `start` failed because of its command, rather than of the machine.
  [[nodiscard]] bool command_failed() const { return command_failed_; }
  /// The file that the latest `start` executed.
  [[nodiscard]] const std::string& file() const { return file_; }

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] bool running() const { return pid_ > 0; }
  [[nodiscard]] const ExitStatus& status() const { return status_; }
  [[nodiscard]] const std::string& stdout_tail() const { return streams_[0].tail; }
  /// The last lines of stderr, indented to follow an error message.
  [[nodiscard]] std::string crash_report() const;

private:
  struct Stream {
    Fd pipe;
    /// The end of what came through it, up to `tail_limit` bytes.
    std::string tail;
    std::size_t tail_limit = 0;
  };

  Result<> hire_keeper();
  void note_start(pid_t pid);
  void dismiss_keeper();
  /// The same for one that may have left its tree behind.
  void lose_keeper();
  Event watch(Instant deadline, std::array<int, 2> also, int cancellation);
  void take_event();
  /// Whether anything was read.
  bool drain(Stream& stream);

  const Workplace& workplace_;
  Helper keeper_;
  std::optional<Path> scratch_;
  pid_t pid_ = -1;
  Limits limits_;
  std::string file_;
  ExitStatus status_;
  bool out_of_memory_ = false;
  bool lease_ran_out_ = false;
  bool keeper_signalled_ = false;
  bool keeper_lost_ = false;
  bool may_have_strays_ = false;
  bool command_failed_ = false;
  std::array<Stream, 2> streams_;
  bool shares_streams_ = false;
  int stdin_ = -1;
  bool holds_back_last_line_ = false;
  std::string held_back_;
};

}  // namespace troupe
