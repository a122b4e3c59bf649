#include "actors/node/spool.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

constexpr std::size_t tail_size = std::size_t{64} << 10;

}  // namespace

void Spool::add(std::string_view text) {
  if (overflow_ == 0) {
    const std::string_view head = text.substr(0, limit_ - size_);
    text.remove_prefix(append(head) ? head.size() : 0);
  }
  overflow_ += text.size();
  tail_ += text;
  if (tail_.size() > 2 * tail_size) {
    tail_.erase(0, tail_.size() - tail_size);
  }
}

void Spool::finish() {
  if (overflow_ > tail_.size()) {
    append(fmt::format("\n[troupe: {} of output left out here; {}]\n",
                       format_bytes(overflow_ - tail_.size()),
                       size_ < limit_ ? "the node could not store it" : "see job.log_limit"));
  }
  append(std::exchange(tail_, {}));
  overflow_ = 0;
}

bool Spool::append(std::string_view text) {
  const std::uint64_t size = size_;
  const std::size_t in_head =
      size < head_.size() ? text.copy(head_.data() + size, head_.size() - size) : 0;
  const std::string_view rest = text.substr(in_head);
  if (!file_ && !rest.empty()) {
    std::string name = folder_ / "log-XXXXXX";
    file_ = Fd(::mkostemp(name.data(), O_CLOEXEC));
    ::unlink(name.c_str());
  }
  if (!rest.empty() &&
      ::pwrite(file_.get(), rest.data(), rest.size(), static_cast<off_t>(size + in_head)) !=
          static_cast<ssize_t>(rest.size())) {
    return false;
  }
  size_ += text.size();
  return true;
}

std::string Spool::read(std::uint64_t offset, std::size_t most) const {
  std::string text(std::min<std::uint64_t>(most, size_ - offset), '\0');
  const std::size_t in_head =
      offset < head_.size()
          ? std::string_view(head_.data(), head_.size()).copy(text.data(), text.size(), offset)
          : 0;
  if (in_head < text.size()) {
    std::ignore = ::pread(file_.get(), text.data() + in_head, text.size() - in_head,
                          static_cast<off_t>(offset + in_head));
  }
  return text;
}

void Spool::discard_before(std::uint64_t offset) const {
  if (offset > head_.size()) {
    ::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                static_cast<off_t>(offset));
  }
}

}  // namespace troupe
