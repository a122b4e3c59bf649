#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "actors/base/files.hpp"

namespace troupe {

/// Keeps what a process prints until the coordinator has it. One thread writes, and another reads.
/// Beyond the limit it keeps only the last lines, and adds them at the end.
class Spool {
public:
  Spool(Path folder, std::uint64_t limit) : folder_(std::move(folder)), limit_(limit) {}

  void add(std::string_view text);
  void finish();
  /// Adds all of the text or, on a full disk, none of it. The limit does not apply.
  bool append(std::string_view text);

  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] std::string read(std::uint64_t offset, std::size_t most) const;
  /// Gives the disk space before `offset` back.
  void discard_before(std::uint64_t offset) const;

private:
  Path folder_;
  std::uint64_t limit_;
  /// A short log needs no file. The file has a hole in place of this.
  std::array<char, 4096> head_{};
  Fd file_;
  std::atomic<std::uint64_t> size_ = 0;
  std::uint64_t overflow_ = 0;
  std::string tail_;
};

}  // namespace troupe
