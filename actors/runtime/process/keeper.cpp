#include "actors/runtime/process/keeper.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "actors/base/text.hpp"
#include "actors/runtime/process/helper.hpp"
#include "messages/keeper.pb.h"

namespace troupe {
namespace {

std::vector<char*> pointers_to(google::protobuf::RepeatedPtrField<std::string>& strings) {
  std::vector<char*> pointers;
  for (std::string& text : strings) {
    pointers.push_back(text.data());
  }
  pointers.push_back(nullptr);
  return pointers;
}

/// In the forked child. Returns only if the program could not be started.
Error become(pb::KeeperLaunch& launch, const std::vector<Fd>& descriptors) {
  ::setpgid(0, 0);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (int signal = 1; signal < NSIG; ++signal) {
    std::ignore = std::signal(signal, SIG_DFL);
  }
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);

  // Move them all clear of the low numbers first, so that none overwrites another.
  std::vector<int> moved;
  moved.reserve(descriptors.size());
  for (const Fd& fd : descriptors) {
    moved.push_back(::fcntl(fd.get(), F_DUPFD_CLOEXEC, 100));
  }
  for (std::size_t target = 0; target < moved.size(); ++target) {
    ::dup2(moved[target], static_cast<int>(target));
  }
  if (::chdir(launch.folder().c_str()) != 0) {
    return system_failure(fmt::format("cannot enter the folder {}", launch.folder())).value();
  }
  // execvp searches the PATH of the current environment.
  std::vector<char*> environment = pointers_to(*launch.mutable_environment());
  environ = environment.data();
  const std::vector<char*> argv = pointers_to(*launch.mutable_argv());
  ::execvp(argv[0], argv.data());
  return system_failure(fmt::format("cannot run {}", quote(argv[0]))).value();
}

std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
    const auto pid = parse_number(entry.path().filename().string());
    // "PID (NAME) STATE PARENT ...", where the name may hold anything.
    const std::string stat = pid ? read_file(entry.path() / "stat", 4096).value_or("") : "";
    const std::size_t name_end = stat.rfind(") ");
    if (pid && name_end != std::string::npos &&
        std::strtol(stat.c_str() + name_end + 3, nullptr, 10) == parent) {
      children.push_back(static_cast<pid_t>(*pid));
    }
  }
  return children;
}

class Keeper {
public:
  explicit Keeper(Fd owner) : owner_(std::move(owner)) {
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP}) {
      sigaddset(&signals, signal);
    }
    ::sigprocmask(SIG_BLOCK, &signals, nullptr);
    signals_ = Fd(::signalfd(-1, &signals, SFD_CLOEXEC));
  }

  void run() {
    for (bool running = true; running;) {
      std::array<pollfd, 2> watched{{{owner_.get(), POLLIN, 0}, {signals_.get(), POLLIN, 0}}};
      ::poll(watched.data(), watched.size(), -1);
      running =
          (watched[1].revents == 0 || take_signal()) && (watched[0].revents == 0 || take_order());
    }
    end_tree();
    std::error_code ignored;
    std::filesystem::remove_all(scratch_, ignored);
  }

private:
  bool take_order() {
    pb::KeeperOrder order;
    std::vector<Fd> descriptors;
    if (!receive_message(owner_.get(), order, &descriptors)) {
      return false;
    }
    if (order.has_launch()) {
      pb::KeeperEvent event;
      if (const auto started = launch(*order.mutable_launch(), descriptors)) {
        event.set_started(program_);
      } else {
        event.set_not_started(started.error().message);
      }
      send_message(owner_.get(), event);
    } else if (order.has_scratch()) {
      scratch_ = order.scratch();
    } else if (program_ > 0) {
      ::kill(program_, SIGKILL);
    }
    return true;
  }

  Result<> launch(pb::KeeperLaunch& order, const std::vector<Fd>& descriptors) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
      return system_failure("cannot create a pipe");
    }
    const Fd complaints(ends[0]);
    Fd complain(::fcntl(Fd(ends[1]).get(), F_DUPFD_CLOEXEC, 100));
    const pid_t child = ::fork();
    if (child < 0) {
      return system_failure("cannot start a process");
    }
    if (child == 0) {
      write_all(complain.get(), become(order, descriptors).message);
      ::_exit(127);
    }
    complain.close();
    std::array<char, 1024> complaint{};
    const ssize_t size =
        TEMP_FAILURE_RETRY(::read(complaints.get(), complaint.data(), complaint.size()));
    if (size > 0) {
      ::waitpid(child, nullptr, 0);
      return fail("{}", std::string_view(complaint.data(), static_cast<std::size_t>(size)));
    }
    program_ = child;
    return {};
  }

  bool take_signal() {
    signalfd_siginfo info = {};
    if (::read(signals_.get(), &info, sizeof info) == sizeof info && info.ssi_signo != SIGCHLD) {
      return false;
    }
    int status = 0;
    for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == program_) {
        program_ = -1;
        end_tree();
        pb::KeeperEvent event;
        event.set_wait_status(status);
        send_message(owner_.get(), event);
      }
    }
    return true;
  }

  /// Killing a child hands its children to us, so repeat until none is left.
  static void end_tree() {
    while (::waitpid(-1, nullptr, WNOHANG) >= 0) {
      const std::vector<pid_t> children = children_of(::getpid());
      for (const pid_t child : children) {
        // Its whole group at once, if it leads one, so that a tree cannot outgrow the killing.
        ::kill(-child, SIGKILL);
        ::kill(child, SIGKILL);
      }
      for (const pid_t child : children) {
        ::waitpid(child, nullptr, 0);
      }
    }
  }

  Fd owner_;
  Fd signals_;
  pid_t program_ = -1;
  Path scratch_;
};

}  // namespace

int run_keeper() {
  auto owner = take_parent_socket();
  if (!owner) {
    fmt::print(stderr, "error: {}\n", owner.error().message);
    return 2;
  }
  Keeper(std::move(*owner)).run();
  return 0;
}

}  // namespace troupe
