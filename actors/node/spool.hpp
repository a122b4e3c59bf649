#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "actors/base/files.hpp"

namespace troupe {

/// Keeps what a process prints until the coordinator has it: in memory, and in a file while the
/// coordinator is far behind. One thread writes, and others read.
///
/// Where it cannot keep some of the text, because of the limit or of a full disk, it leaves a gap
/// and says so there. It always keeps the last lines.
class Spool {
public:
  Spool(Path folder, std::uint64_t limit) : folder_(std::move(folder)), limit_(limit) {}
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool();

  void add(std::string_view text);
  void finish();
  /// Adds all of the text or, if there is no room, none of it. The limit does not apply.
  bool append(std::string_view text);

  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// Whether `read` would not touch the disk.
  [[nodiscard]] bool is_in_memory(std::uint64_t offset, std::size_t most) const;
  [[nodiscard]] std::string read(std::uint64_t offset, std::size_t most) const;
  /// Gives the memory before `offset` back. The next read of the file does the same for the disk.
  void discard_before(std::uint64_t offset);

private:
  bool keep_in_memory(std::string_view text, std::size_t most);
  bool write_to_file(std::string_view text);
  /// Ends the gap, if there is room for saying so.
  bool close_gap(std::string_view why, std::size_t most_memory);

  Path folder_;
  std::uint64_t limit_;
  std::atomic<std::uint64_t> size_ = 0;
  /// How much has come since a gap began, and the end of that.
  std::uint64_t overflow_ = 0;
  std::string tail_;

  /// Is never held while the disk is used.
  mutable std::mutex mutex_;
  /// By offset. The file has all the rest, and holes in place of these.
  std::map<std::uint64_t, std::string> pieces_;
  std::size_t in_memory_ = 0;
  std::uint64_t discarded_ = 0;
  Fd file_;
};

}  // namespace troupe
