#include "actors/node/spool.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <thread>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

constexpr std::size_t tail_size = std::size_t{64} << 10;
/// How much may wait in memory before the file is used, and how much if that cannot be written.
constexpr std::size_t usual_spool_memory = std::size_t{256} << 10;
constexpr std::size_t most_spool_memory = std::size_t{4} << 20;
constexpr std::string_view no_room = "the node could not store it";

}  // namespace

Spool::~Spool() {
  // Closing a file can wait for a network file system, which the node agent must never do.
  if (file_) {
    std::ignore = without_throwing([this] {
      std::thread([last = std::move(file_)] {}).detach();
      return Result<>();
    });
  }
}

void Spool::add(std::string_view text) {
  if (size_ < limit_ && (overflow_ == 0 || close_gap(no_room, most_spool_memory / 2))) {
    const std::string_view head = text.substr(0, limit_ - std::min<std::uint64_t>(limit_, size_));
    text.remove_prefix(append(head) ? head.size() : 0);
  }
  overflow_ += text.size();
  tail_ += text;
  if (tail_.size() > 2 * tail_size) {
    tail_.erase(0, tail_.size() - tail_size);
  }
}

void Spool::finish() { close_gap(size_ < limit_ ? no_room : "see job.log_limit", SIZE_MAX); }

bool Spool::close_gap(std::string_view why, std::size_t most_memory) {
  const std::string note = overflow_ > tail_.size()
                               ? fmt::format("\n[troupe: {} of output left out here; {}]\n",
                                             format_bytes(overflow_ - tail_.size()), why)
                               : "";
  if (const std::string text = note + tail_;
      !keep_in_memory(text, most_memory) && !write_to_file(text)) {
    return false;
  }
  tail_.clear();
  overflow_ = 0;
  return true;
}

bool Spool::append(std::string_view text) {
  return keep_in_memory(text, usual_spool_memory) || write_to_file(text) ||
         keep_in_memory(text, most_spool_memory);
}

bool Spool::keep_in_memory(std::string_view text, std::size_t most) {
  const std::scoped_lock lock(mutex_);
  if (text.empty() || in_memory_ + text.size() > most) {
    return text.empty();
  }
  const auto last = pieces_.rbegin();
  const bool follows = last != pieces_.rend() && last->first + last->second.size() == size_ &&
                       last->second.size() < tail_size;
  (follows ? last->second : pieces_[size_]) += text;
  in_memory_ += text.size();
  size_ += text.size();
  return true;
}

bool Spool::write_to_file(std::string_view text) {
  if (!file_) {
    std::string name = folder_ / "log-XXXXXX";
    Fd file(::mkostemp(name.data(), O_CLOEXEC));
    ::unlink(name.c_str());
    const std::scoped_lock lock(mutex_);
    file_ = std::move(file);
  }
  if (::pwrite(file_.get(), text.data(), text.size(), static_cast<off_t>(size_)) !=
      std::ssize(text)) {
    return false;
  }
  size_ += text.size();
  return true;
}

bool Spool::is_in_memory(std::uint64_t offset, std::size_t most) const {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t end = std::min<std::uint64_t>(offset + most, size_);
  for (auto piece = pieces_.begin(); piece != pieces_.end() && piece->first <= offset; ++piece) {
    offset = std::max(offset, piece->first + piece->second.size());
  }
  return offset >= end;
}

std::string Spool::read(std::uint64_t offset, std::size_t most) const {
  std::string text(std::min<std::uint64_t>(most, size_ - offset), '\0');
  if (!is_in_memory(offset, text.size())) {
    std::unique_lock lock(mutex_);
    const int file = file_.get();
    const auto unused = static_cast<off_t>(discarded_);
    lock.unlock();
    ::fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, unused);
    std::ignore = ::pread(file, text.data(), text.size(), static_cast<off_t>(offset));
  }
  const std::scoped_lock lock(mutex_);
  for (const auto& [start, piece] : pieces_) {
    if (const std::uint64_t from = std::max(start, offset);
        from < std::min(start + piece.size(), offset + text.size())) {
      piece.copy(text.data() + (from - offset), offset + text.size() - from, from - start);
    }
  }
  return text;
}

void Spool::discard_before(std::uint64_t offset) {
  const std::scoped_lock lock(mutex_);
  discarded_ = offset;
  while (!pieces_.empty() && pieces_.begin()->first < offset) {
    auto first = pieces_.extract(pieces_.begin());
    const std::size_t count = std::min<std::uint64_t>(first.mapped().size(), offset - first.key());
    in_memory_ -= count;
    if (!first.mapped().erase(0, count).empty()) {
      first.key() = offset;
      pieces_.insert(std::move(first));
    }
  }
}

}  // namespace troupe
