#include "actors/process/program.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/net/sockets.hpp"
#include "actors/process/keeper.hpp"
#include "actors/process/losses.hpp"
#include "actors/process/process_tree.hpp"
#include "actors/process/scratch.hpp"
#include "messages/keeper.pb.h"

namespace troupe {
namespace {

constexpr std::size_t tail_size = 4096;
constexpr std::size_t largest_tool_output = std::size_t{64} << 20;
constexpr std::size_t crash_report_lines = 20;
// A keeper that takes longer than this is frozen, as by a debugger, and is killed itself.
constexpr Duration keeper_patience = 10s;

/// Returns the end that Troupe reads, and the end that the program writes.
Result<std::pair<Fd, Fd>> open_terminal(const winsize& size) {
  constexpr int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
  Fd ours(::posix_openpt(flags));
  Fd theirs(ours && ::unlockpt(ours.get()) == 0 ? ::ioctl(ours.get(), TIOCGPTPEER, flags) : -1);
  termios settings = {};
  if (!theirs || ::tcgetattr(theirs.get(), &settings) != 0) {
    return system_failure("cannot create a terminal");
  }
  // Without this, each line of the log would end in a carriage return.
  settings.c_oflag &= ~static_cast<tcflag_t>(OPOST);
  ::tcsetattr(theirs.get(), TCSANOW, &settings);
  ::ioctl(theirs.get(), TIOCSWINSZ, &size);
  return std::pair(std::move(ours), std::move(theirs));
}

}  // namespace

Result<> Program::hire_keeper() {
  // An idle keeper has nothing to say, so a readable socket means that it was killed.
  if (keeper_.socket && wait_for(keeper_.socket.get(), POLLIN, Clock::now())) {
    dismiss_keeper();
  }
  if (!keeper_.socket) {
    keeper_ = TRY(start_helper(keeper_role));
    if (!limits_.node_descriptors.empty()) {
      pb::KeeperOrder order;
      order.set_hold(true);
      send_message(keeper_.socket.get(), order, limits_.node_descriptors);
    }
  }
  return {};
}

void Program::dismiss_keeper() {
  if (!keeper_.socket) {
    return;
  }
  // The keeper ends its tree when the socket closes, and only then closes its own end.
  ::shutdown(keeper_.socket.get(), SHUT_WR);
  may_have_strays_ = may_have_strays_ ||
                     !wait_for(keeper_.socket.get(), POLLRDHUP, Clock::now() + keeper_patience);
  ::kill(keeper_.pid, SIGKILL);
  if (std::exchange(may_have_strays_, false)) {
    end_strays(keeper_.pid);
  }
  ::waitpid(keeper_.pid, nullptr, 0);
  keeper_ = {};
  if (scratch_) {
    remove_tree(*scratch_);
    scratch_.reset();
  }
}

void Program::lose_keeper() {
  keeper_lost_ = may_have_strays_ = true;
  dismiss_keeper();
}

Result<Path> Program::scratch_folder() {
  TRY(hire_keeper());
  if (!scratch_) {
    scratch_ = TRY(make_scratch_folder());
    pb::KeeperOrder order;
    order.set_scratch(scratch_->string());
    send_message(keeper_.socket.get(), order);
  }
  return *scratch_;
}

Result<> Program::start(const std::vector<std::string>& argv, std::span<const int> extra,
                        const pb::Spare* spare) {
  out_of_memory_ = lease_ran_out_ = keeper_signalled_ = keeper_lost_ = command_failed_ = false;
  TRY(hire_keeper());
  const Fd nothing = TRY(open_file("/dev/null", O_RDONLY));
  std::vector<int> descriptors{stdin_ >= 0 ? stdin_ : nothing.get()};
  std::vector<Fd> write_ends;
  for (std::size_t i = 0; i < streams_.size(); ++i) {
    const std::optional<winsize>& terminal = surroundings.terminals.at(i);
    auto [ours, theirs] = TRY(terminal ? open_terminal(*terminal) : open_pipe());
    ::fcntl(ours.get(), F_SETFL, O_NONBLOCK);
    streams_.at(i) = {std::move(ours), "", tail_size};
    descriptors.push_back(write_ends.emplace_back(std::move(theirs)).get());
  }
  if (shares_streams_) {
    descriptors = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
  }
  descriptors.insert(descriptors.end(), extra.begin(), extra.end());

  pb::KeeperOrder order;
  pb::KeeperLaunch& launch = *order.mutable_launch();
  launch.mutable_argv()->Assign(argv.begin(), argv.end());
  launch.mutable_environment()->Assign(workplace_.environment.begin(),
                                       workplace_.environment.end());
  launch.set_folder(workplace_.folder.string());
  launch.set_memory_limit(limits_.memory);
  launch.set_cgroup(limits_.cgroup);
  launch.set_needs_contact(limits_.needs_contact);
  launch.set_own_folder(surroundings.own_folder);
  launch.set_shared_folder(surroundings.shared_folder);
  if (spare != nullptr) {
    *launch.mutable_spare() = *spare;
  }
  pb::KeeperEvent event;
  const int socket = keeper_.socket.get();
  // Loading a program from a network file system can take a while.
  if (!send_message(socket, order, descriptors) ||
      !wait_for(socket, POLLIN, Clock::now() + 3 * keeper_patience) ||
      !receive_message(socket, event)) {
    lose_keeper();
    return fail(Fault::lost, "the keeper of {} was killed, or did not answer", quote(argv.front()));
  }
  lease_ran_out_ = event.lease_ran_out();
  file_ = event.program();
  if (!event.has_started()) {
    command_failed_ = !event.machine_fault();
    return fail("{}", event.not_started());
  }
  note_start(event.started());
  return {};
}

Result<std::string> Program::run(const std::vector<std::string>& argv, Duration limit,
                                 std::string_view name) {
  name = name.empty() ? argv.front() : name;
  TRY(start(argv));
  streams_[0].tail_limit = largest_tool_output;
  if (const Event event = wait(Clock::now() + limit); event != Event::exited) {
    stop();
    return event == Event::cancelled
               ? fail("{} was cancelled", name)
               : fail("{} did not finish within {}", name, format_seconds(to_seconds(limit)));
  }
  if (!status_.succeeded()) {
    return ended_badly(Fault::failed, name, *this);
  }
  return std::move(streams_[0].tail);
}

void Program::note_start(pid_t pid) {
  pid_ = pid;
  if (on_start) {
    on_start(pid);
  }
}

Program::Event Program::wait(Instant deadline, int also, int another) {
  return watch(deadline, {also, another}, workplace_.cancellation.fd());
}

Program::Event Program::watch(Instant deadline, std::array<int, 2> also, int cancellation) {
  while (running()) {
    std::array<pollfd, 6> watched{{{streams_[0].pipe.get(), POLLIN, 0},
                                   {streams_[1].pipe.get(), POLLIN, 0},
                                   {also[0], POLLIN, 0},
                                   {keeper_.socket.get(), POLLIN, 0},
                                   {cancellation, POLLIN, 0},
                                   {also[1], POLLIN, 0}}};
    ::poll(watched.data(), watched.size(), milliseconds_until(deadline));
    for (std::size_t i = 0; i < streams_.size(); ++i) {
      if (watched[i].revents != 0) {
        drain(streams_[i]);
      }
    }
    if (watched[2].revents != 0) {
      return Event::readable;
    }
    if (watched[3].revents != 0) {
      take_event();
    } else if (watched[4].revents != 0) {
      return Event::cancelled;
    } else if (Clock::now() >= deadline) {
      return Event::timed_out;
    } else if (watched[5].revents != 0) {
      return Event::readable;
    }
  }
  return Event::exited;
}

void Program::take_event() {
  pb::KeeperEvent event;
  if (receive_message(keeper_.socket.get(), event)) {
    if (event.has_started()) {
      note_start(event.started());
      return;
    }
    status_ = ExitStatus::from_wait(event.wait_status());
    out_of_memory_ = event.out_of_memory();
    keeper_signalled_ = event.signalled();
    lease_ran_out_ = event.lease_ran_out();
    for (Stream& stream : streams_) {
      while (drain(stream)) {
      }
    }
  } else {
    status_ = {.signal = SIGKILL};
    lose_keeper();
  }
  if (!status_.succeeded()) {
    workplace_.print(held_back_);
  }
  held_back_.clear();
  pid_ = -1;
}

// NOLINTNEXTLINE(readability-make-member-function-const): it acts on the program.
void Program::terminate(int signal) {
  pb::KeeperOrder order;
  order.set_terminate(signal);
  send_message(keeper_.socket.get(), order);
}

void Program::stop(Duration grace) {
  if (watch(Clock::now() + grace, {-1, -1}, -1) == Event::exited) {
    return;
  }
  pb::KeeperOrder order;
  order.set_kill(true);
  send_message(keeper_.socket.get(), order);
  if (watch(Clock::now() + keeper_patience, {-1, -1}, -1) != Event::exited) {
    ::kill(keeper_.pid, SIGKILL);
    while (running()) {
      take_event();
    }
  }
}

bool Program::drain(Stream& stream) {
  static thread_local std::vector<char> buffer(65536);
  const ssize_t count = ::read(stream.pipe.get(), buffer.data(), buffer.size());
  if (count <= 0) {
    // A terminal reports its end as an error.
    if (count == 0 || errno == EIO) {
      stream.pipe.close();
    }
    return false;
  }
  const std::string_view text(buffer.data(), static_cast<std::size_t>(count));
  stream.tail += text;
  stream.tail.erase(0, stream.tail.size() - std::min(stream.tail.size(), stream.tail_limit));
  if (on_output) {
    on_output(&stream == streams_.data() ? STDOUT_FILENO : STDERR_FILENO, text);
    return true;
  }
  if (!holds_back_last_line_ || &stream != streams_.data()) {
    workplace_.print(text);
    return true;
  }
  held_back_ += text;
  const std::string_view line = last_line(held_back_);
  auto released = line.empty() ? 0 : static_cast<std::size_t>(line.data() - held_back_.data());
  if (held_back_.size() - released > tail_size) {
    released = held_back_.size();
  }
  workplace_.print(std::string_view(held_back_).substr(0, released));
  held_back_.erase(0, released);
  return true;
}

std::string Program::crash_report() const {
  const std::string_view text = trim(streams_[1].tail);
  std::size_t start = text.size();
  for (std::size_t lines = 0; lines < crash_report_lines && start != std::string_view::npos;
       ++lines) {
    start = start == 0 ? std::string_view::npos : text.rfind('\n', start - 1);
  }
  return indent(text.substr(start + 1));
}

}  // namespace troupe
