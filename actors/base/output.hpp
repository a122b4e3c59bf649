#pragma once

// A terminal can be stopped with Ctrl-S, and a pipe's reader can stall, for any length of time. So
// what this process prints goes through a queue, and only that queue's own thread waits.

#include <array>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "actors/base/files.hpp"
#include "troupe/time.hpp"

namespace troupe {

/// What waits to be written to one terminal, pipe or file. Any thread may use it.
class Output {
public:
  /// Descriptors that lead to the same place share one queue, and so keep their order.
  static Output& of(int fd);
  /// Where `offer` keeps what does not fit in memory.
  static void spill_to(const Path& folder);
  /// Waits until all queues are empty. Once `in_a_hurry` says so, it waits only for those whose
  /// readers keep reading. Returns whether everything has been written.
  static bool finish_all(const std::function<bool()>& in_a_hurry);

  /// For a message. Once a few MiB of those wait, further ones are left out, and the gap is marked.
  void say(std::string_view text);
  /// Takes text of any size. Whoever has more than one result to print asks `has_room` first.
  void print(std::string text);
  /// For text that cannot be read again later. Returns false, having taken none of it, if the queue
  /// is full both in memory and on disk.
  [[nodiscard]] bool offer(std::string_view text);

  /// Waits up to `patience` for the reader to catch up.
  [[nodiscard]] bool has_room(Duration patience);
  [[nodiscard]] bool is_idle();
  /// Whether a write has failed, as it does once the reader has gone.
  [[nodiscard]] bool is_closed();

private:
  struct Piece {
    enum class Kind : std::uint8_t { message, printed, spilled };

    Kind kind;
    std::string text;
    /// In place of the text, a range of this file.
    std::shared_ptr<Fd> file = nullptr;
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };
  using Lock = std::unique_lock<std::mutex>;

  explicit Output(int fd) : fd_(fd) {}

  std::uint64_t& waiting(Piece::Kind kind) { return waiting_.at(static_cast<std::size_t>(kind)); }
  void push(Piece piece, Lock& lock);
  void push_and_linger(Piece piece, Lock& lock);
  bool spill(std::string_view text);
  void write_waiting(Lock& lock);
  void write(const Piece& piece);
  void write(std::string_view text);

  int fd_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Piece> pieces_;
  /// The bytes of each kind that have not been written, with those of the piece that is under way.
  std::array<std::uint64_t, 3> waiting_{};
  std::uint64_t left_out_ = 0;
  bool has_thread_ = false;
  bool busy_ = false;
  bool closed_ = false;
  Instant last_progress_;

  /// Apart from the other lock, so that a slow disk holds up no message.
  std::mutex spill_mutex_;
  std::weak_ptr<Fd> spill_file_;
  std::uint64_t spill_end_ = 0;
};

}  // namespace troupe
