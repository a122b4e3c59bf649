#include "actors/base/output.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <map>
#include <thread>
#include <vector>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

constexpr std::uint64_t most_waiting_messages = std::uint64_t{4} << 20;
constexpr std::uint64_t most_waiting_text = std::uint64_t{1} << 20;
constexpr std::uint64_t most_spilled = std::uint64_t{256} << 20;
/// The disk space of a spill file comes back when all of it has been written.
constexpr std::uint64_t spill_file_size = std::uint64_t{32} << 20;
constexpr std::size_t output_slice = std::size_t{64} << 10;
/// A reader that takes nothing for this long has stalled.
constexpr Duration reader_patience = 1s;

struct AllOutputs {
  std::mutex mutex;
  std::map<std::pair<dev_t, ino_t>, std::unique_ptr<Output>> by_file;
  Path spill_folder;
};

/// Never destroyed, as its threads may be in a write until the process ends.
AllOutputs& all_outputs() {
  static auto* const all = new AllOutputs();
  return *all;
}

/// The thread takes no signals, so that they go to the one that waits for them.
bool start_deaf_thread(const std::function<void()>& body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  const Result<> started = without_throwing([&] { return std::thread(body).detach(), Result<>(); });
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return started.has_value();
}

}  // namespace

Output& Output::of(int fd) {
  struct stat status = {};
  ::fstat(fd, &status);
  AllOutputs& all = all_outputs();
  const std::scoped_lock lock(all.mutex);
  std::unique_ptr<Output>& output = all.by_file[{status.st_dev, status.st_ino}];
  if (!output) {
    output.reset(new Output(fd));  // NOLINT(modernize-make-unique): the constructor is private.
  }
  return *output;
}

void Output::spill_to(const Path& folder) {
  const std::scoped_lock lock(all_outputs().mutex);
  all_outputs().spill_folder = folder;
}

bool Output::finish_all(const std::function<bool()>& in_a_hurry) {
  std::vector<Output*> outputs;
  {
    const std::scoped_lock lock(all_outputs().mutex);
    for (const auto& [file, output] : all_outputs().by_file) {
      outputs.push_back(output.get());
    }
  }
  bool complete = true;
  for (Output* output : outputs) {
    Lock lock(output->mutex_);
    while (output->busy_ &&
           !(in_a_hurry() && Clock::now() - output->last_progress_ > reader_patience)) {
      output->changed_.wait_for(lock, 50ms);
    }
    complete &= !output->busy_;
  }
  return complete;
}

void Output::say(std::string_view text) {
  Lock lock(mutex_);
  if (left_out_ > 0 || waiting(Piece::Kind::message) >= most_waiting_messages) {
    left_out_ += text.size();
  } else {
    push_and_linger({Piece::Kind::message, std::string(text)}, lock);
  }
}

void Output::print(std::string text) {
  Lock lock(mutex_);
  push_and_linger({Piece::Kind::printed, std::move(text)}, lock);
}

bool Output::offer(std::string_view text) {
  const std::scoped_lock one_at_a_time(spill_mutex_);
  Lock lock(mutex_);
  if (waiting(Piece::Kind::printed) < most_waiting_text) {
    push({Piece::Kind::printed, std::string(text)}, lock);
    return true;
  }
  const bool fits = waiting(Piece::Kind::spilled) < most_spilled;
  lock.unlock();
  return text.empty() || (fits && spill(text));
}

bool Output::spill(std::string_view text) {
  std::shared_ptr<Fd> file = spill_file_.lock();
  if (!file || spill_end_ >= spill_file_size) {
    Lock lock(all_outputs().mutex);
    std::string name = all_outputs().spill_folder / "output-XXXXXX";
    const bool allowed = !all_outputs().spill_folder.empty();
    lock.unlock();
    file = std::make_shared<Fd>(allowed ? ::mkostemp(name.data(), O_CLOEXEC) : -1);
    if (!*file) {
      return false;
    }
    ::unlink(name.c_str());
    spill_file_ = file;
    spill_end_ = 0;
  }
  if (::pwrite(file->get(), text.data(), text.size(), static_cast<off_t>(spill_end_)) !=
      std::ssize(text)) {
    return false;
  }
  Lock lock(mutex_);
  push({Piece::Kind::spilled, "", std::move(file), spill_end_, text.size()}, lock);
  spill_end_ += text.size();
  return true;
}

bool Output::has_room(Duration patience) {
  Lock lock(mutex_);
  return changed_.wait_for(lock, patience,
                           [this] { return waiting(Piece::Kind::printed) < most_waiting_text; });
}

bool Output::is_idle() {
  const std::scoped_lock lock(mutex_);
  return !busy_;
}

bool Output::is_closed() {
  const std::scoped_lock lock(mutex_);
  return closed_;
}

void Output::push(Piece piece, Lock& lock) {
  piece.size += piece.text.size();
  if (piece.size == 0) {
    return;
  }
  waiting(piece.kind) += piece.size;
  if (Piece* last = pieces_.empty() ? nullptr : &pieces_.back();
      last != nullptr && last->kind == piece.kind && last->file == piece.file &&
      last->text.size() + piece.text.size() <= output_slice) {
    last->text += piece.text;
    last->size += piece.size;
  } else {
    pieces_.push_back(std::move(piece));
  }
  if (std::exchange(busy_, true)) {
    return;
  }
  last_progress_ = Clock::now();
  has_thread_ = has_thread_ || start_deaf_thread([this] {
                  for (Lock own(mutex_);; write_waiting(own)) {
                    changed_.wait(own, [this] { return busy_; });
                  }
                });
  has_thread_ ? changed_.notify_all() : write_waiting(lock);
}

/// While the reader keeps up, the text is out when this returns. So it stays in order with what
/// other programs write there, and a crash does not lose it.
void Output::push_and_linger(Piece piece, Lock& lock) {
  const bool keeps_up = !busy_;
  push(std::move(piece), lock);
  if (keeps_up) {
    changed_.wait_for(lock, 10ms, [this] { return !busy_; });
  }
}

void Output::write_waiting(Lock& lock) {
  while (!pieces_.empty()) {
    const Piece piece = std::move(pieces_.front());
    pieces_.pop_front();
    lock.unlock();
    write(piece);
    lock.lock();
    waiting(piece.kind) -= piece.size;
    if (left_out_ > 0 && waiting(Piece::Kind::message) == 0) {
      push({Piece::Kind::message,
            fmt::format("\n[troupe: {} of output left out here, as nothing was reading it]\n",
                        format_bytes(std::exchange(left_out_, 0)))},
           lock);
    }
    busy_ = !pieces_.empty();
    changed_.notify_all();
  }
}

void Output::write(const Piece& piece) {
  write(piece.text);
  std::string slice;
  for (std::uint64_t done = 0; piece.file && done < piece.size; done += slice.size()) {
    slice.resize(std::min<std::uint64_t>(output_slice, piece.size - done));
    if (::pread(piece.file->get(), slice.data(), slice.size(),
                static_cast<off_t>(piece.offset + done)) != std::ssize(slice)) {
      write("\n[troupe: output is left out here, as it could not be read back from disk]\n");
      return;
    }
    write(slice);
  }
}

void Output::write(std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = ::write(fd_, text.data(), std::min(text.size(), output_slice));
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
      // Another program that shares the stream may have made it non-blocking.
      pollfd room = {.fd = fd_, .events = POLLOUT, .revents = 0};
      ::poll(&room, 1, -1);
      continue;
    }
    const std::scoped_lock lock(mutex_);
    last_progress_ = Clock::now();
    closed_ |= count < 0;
    text.remove_prefix(count < 0 ? text.size() : static_cast<std::size_t>(count));
  }
}

}  // namespace troupe
