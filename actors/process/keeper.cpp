#include "actors/process/keeper.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <sys/syscall.h>
#include <algorithm>
#include <array>
#include <csignal>

#include <ctime>
#include <tuple>
#include "actors/net/sockets.hpp"
#include "actors/process/exec.hpp"
#include "actors/process/helper.hpp"
#include "actors/process/lease_clock.hpp"
#include "actors/process/memory_guard.hpp"
#include "actors/process/process_tree.hpp"
#include "actors/process/python/channel.hpp"
#include "actors/process/scratch.hpp"
#include "actors/process/tripwires.hpp"

namespace troupe {
namespace {

constexpr Duration memory_interval = 100ms;
/// A keeper wakes at least this often, since poll's timeout does not count a suspended machine's
/// time.
constexpr Duration longest_sleep = 1s;
/// The process groups of a new program are looked for this soon, and then ever less often.
constexpr Duration first_survey = 25ms;
/// Well within the margin that a coordinator adds to a lease.
constexpr int longest_freeze_ms = 250;

constexpr Duration nested_keeper_limit = 1s;

/// A worker process has keepers of its own. With their owner gone they end by themselves, and must
/// be left to delete their scratch folders.
void await_if_keeper(pid_t child, Instant deadline) {
  const std::string words = read_file(fmt::format("/proc/{}/cmdline", child), 4096).value_or("");
  if (words.ends_with(fmt::format("{0}{1}{0}", '\0', keeper_role))) {
    const Fd process(static_cast<int>(::syscall(SYS_pidfd_open, child, 0)));
    wait_for(process.get(), POLLIN, deadline);
  }
}

void mark_as_kept(google::protobuf::RepeatedPtrField<std::string>& environment) {
  static const std::string mark = mark_of_keeper(::getpid());
  const std::string name = mark.substr(0, mark.find('=') + 1);
  const auto inherited = std::ranges::find_if(
      environment, [&](const std::string& entry) { return entry.starts_with(name); });
  (inherited == environment.end() ? *environment.Add() : *inherited) = mark;
}

class Keeper {
public:
  explicit Keeper(Fd owner) : owner_(std::move(owner)) {
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    // Programs would inherit any signal that is ignored here.
    for (int signal = 1; signal < NSIG; ++signal) {
      std::ignore = std::signal(signal, SIG_DFL);
    }
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal :
         {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGCONT}) {
      sigaddset(&signals, signal);
    }
    ::sigprocmask(SIG_BLOCK, &signals, nullptr);
    signals_ = Fd(::signalfd(-1, &signals, SFD_CLOEXEC));
    sigevent thaw = {};
    thaw.sigev_notify = SIGEV_SIGNAL;
    thaw.sigev_signo = SIGCONT;
    std::ignore = ::timer_create(CLOCK_BOOTTIME, &thaw, &watchdog_);
  }

  void run() {
    for (bool running = true; running;) {
      std::array<pollfd, 3> watched{
          {{owner_.get(), POLLIN, 0},
           {signals_.get(), POLLIN, 0},
           {program_ > 0 && spare_.pid > 0 ? spare_.channel.fd() : -1, POLLIN, 0}}};
      const Instant look_again = std::min(enforce_limits(), survey_tree());
      // If SIGSTOP suspends the keeper, this resumes it, as the limits must go on holding.
      const int sleep = milliseconds_until(look_again);
      const int late = sleep + longest_freeze_ms;
      const itimerspec thaw{{0, longest_freeze_ms * 1'000'000L},
                            {late / 1000, late % 1000 * 1'000'000L}};
      std::ignore = ::timer_settime(watchdog_, 0, &thaw, nullptr);
      ::poll(watched.data(), watched.size(), sleep);
      hear_spare();
      report_end_if_due();
      running =
          (watched[1].revents == 0 || take_signal()) && (watched[0].revents == 0 || take_order());
    }
    spare_ = {};
    end_tree();
    memory_.reset();
    remove_tree(scratch_);
  }

private:
  bool take_order() {
    pb::KeeperOrder order;
    std::vector<Fd> descriptors;
    if (!receive_message(owner_.get(), order, &descriptors)) {
      return false;
    }
    if (order.has_launch()) {
      launch(*order.mutable_launch(), descriptors);
    } else if (order.has_scratch()) {
      scratch_ = order.scratch();
      scratch_guard_ = guard_scratch_folder(scratch_);
    } else if (order.has_hold() && descriptors.size() == 2) {
      held_ = std::move(descriptors[0]);
      lease_.emplace(std::move(descriptors[1]));
    } else if (program_ > 0 && order.has_terminate()) {
      signal_tree(order.terminate());
    } else if (program_ > 0) {
      kill_program();
    }
    return true;
  }

  void signal_tree(int signal) {
    in_grace_ = true;
    for (const pid_t process : descendants_of(::getpid())) {
      // SIGABRT is sent only to get Python's stacks, and writing a core dump would take minutes.
      if (const rlimit none = {}; signal == SIGABRT) {
        ::prlimit(process, RLIMIT_CORE, &none, nullptr);
      }
      if (process != spare_.pid || forking()) {
        // SIGABRT goes to the main thread, which would otherwise run on from where it was stuck.
        if (signal != SIGABRT || ::tgkill(process, process, signal) != 0) {
          ::kill(process, signal);
        }
        ::kill(process, SIGCONT);
      }
    }
  }

  // ---- The spare

  /// Until the spare has forked the program, `program_` holds the spare's id.
  [[nodiscard]] bool forking() const { return program_ > 0 && program_ == spare_.pid; }

  Result<Started> start(pb::KeeperLaunch& order, std::vector<Fd>& descriptors) {
    if (spare_.pid > 0 &&
        (order.spare().key() != spare_.key || wait_for(spare_.channel.fd(), POLLIN, {}))) {
      spare_ = {};
      end_tree();
    }
    if (!order.has_spare()) {
      return start_program(order, descriptors, memory_ ? memory_->entrance() : -1);
    }
    const std::array streams{descriptors[0].get(), descriptors[1].get(), descriptors[2].get()};
    if (spare_.pid <= 0) {
      auto [ours, theirs] = TRY(socket_pair());
      descriptors.push_back(std::move(theirs));
      *order.mutable_argv() = order.spare().argv();
      const Started started = TRY(start_program(order, descriptors, -1));
      spare_ = {started.pid, started.program, order.spare().key(), PythonChannel(std::move(ours))};
    }
    spare_.channel.send(nlohmann::json::parse(order.spare().request()), streams);
    return Started{spare_.pid, spare_.program};
  }

  /// The spare says which process runs the program: a fork, or itself. If that is not to be the
  /// keeper's own child, it also says how the program has ended.
  void hear_spare() {
    if (program_ <= 0 || spare_.pid <= 0) {
      return;
    }
    for (const nlohmann::json& answer :
         spare_.channel.receive().value_or(std::vector<nlohmann::json>())) {
      answer.contains("pid") ? take_fork(answer.at("pid"))
                             : ending_.set_wait_status(answer.at("status"));
    }
  }

  void take_fork(pid_t child) {
    program_ = child;
    if (killing_) {
      ::kill(child, SIGKILL);
    }
    if (memory_ && memory_->entrance() >= 0) {
      write_all(memory_->entrance(), std::to_string(child));
    }
    pb::KeeperEvent event;
    event.set_started(child);
    send_message(owner_.get(), event);
  }

  [[nodiscard]] std::vector<pid_t> children_but_the_spare() const {
    std::vector<pid_t> children = children_of(::getpid());
    std::erase(children, spare_.pid);
    return children;
  }

  // ---- Programs

  void launch(pb::KeeperLaunch& order, std::vector<Fd>& descriptors) {
    ending_.Clear();
    killing_ = false;
    needs_contact_ = order.needs_contact();
    mark_as_kept(*order.mutable_environment());
    memory_.reset();
    if (order.memory_limit() > 0) {
      memory_.emplace(order.memory_limit(), order.cgroup());
    }
    pb::KeeperEvent event;
    if (lease_left() <= 0s) {
      event.set_not_started("its node's lease has run out");
      event.set_lease_ran_out(true);
    } else if (const auto started = start(order, descriptors)) {
      event.set_started(program_ = started->pid);
      started_ = Clock::now();
      next_survey_ = started_ + first_survey;
      tripwires_.add(program_);
      event.set_program(started->program);
    } else {
      event.set_not_started(started.error().message);
      event.set_machine_fault(started.error().fault == Fault::lost);
    }
    send_message(owner_.get(), event);
  }

  [[nodiscard]] Duration lease_left() const {
    const auto contact = lease_ && needs_contact_ ? lease_->contact_left() : std::nullopt;
    return std::min((lease_ ? lease_->left() : std::nullopt).value_or(Duration::max()),
                    contact.value_or(Duration::max()));
  }

  /// These two return when they should be called again.
  Instant enforce_limits() {
    if (program_ <= 0) {
      return Clock::now() + longest_sleep;
    }
    const Duration left = lease_left();
    if (left <= 0s || (memory_ && memory_->exceeded())) {
      left <= 0s ? ending_.set_lease_ran_out(true) : ending_.set_out_of_memory(true);
      kill_program();
      return Clock::now() + longest_sleep;
    }
    return Clock::now() + std::min(left, memory_ ? memory_interval : longest_sleep);
  }

  Instant survey_tree() {
    if (const Instant now = Clock::now(); program_ > 0 && now >= next_survey_) {
      tripwires_.cover(descendants_of(::getpid()));
      // A large tree is looked at less often, so that this costs a thousandth of a core.
      next_survey_ =
          now + std::min(now - started_,
                         std::clamp<Duration>(1000 * (Clock::now() - now), longest_sleep, 10s));
    }
    return program_ > 0 ? next_survey_ : Instant::max();
  }

  bool take_signal() {
    signalfd_siginfo info = {};
    if (::read(signals_.get(), &info, sizeof info) == sizeof info && info.ssi_signo != SIGCHLD &&
        info.ssi_signo != SIGCONT) {
      // The keeper's node has had this signal too, and gives its programs their grace period.
      if (lease_ && program_ > 0 && info.ssi_signo != SIGUSR1 && info.ssi_signo != SIGUSR2) {
        in_grace_ = true;
        ending_.set_signalled(true);
      }
      return lease_.has_value();
    }
    int status = 0;
    pid_t ended = 0;
    while ((ended = ::waitpid(-1, &status, WNOHANG)) > 0) {
      hear_spare();
      if (ended == program_ && !ending_.has_wait_status()) {
        ending_.set_wait_status(status);
      }
      if (ended == spare_.pid) {
        spare_ = {};
      }
    }
    report_end_if_due();
    return true;
  }

  void report_end_if_due() {
    // A shell dies of SIGTERM at once, while the program below it may be saving its work.
    if (program_ > 0 && ending_.has_wait_status() &&
        (!in_grace_ || children_but_the_spare().empty())) {
      report_end();
    }
  }

  void kill_program() {
    killing_ = true;
    in_grace_ = false;
    if (ending_.has_wait_status()) {
      report_end();
    } else {
      ::kill(program_, SIGKILL);
    }
  }

  void report_end() {
    program_ = -1;
    in_grace_ = false;
    end_tree();
    tripwires_.cover(spare_.pid > 0 ? std::vector{spare_.pid} : std::vector<pid_t>());
    ending_.set_out_of_memory(ending_.out_of_memory() || (memory_ && memory_->exceeded()));
    memory_.reset();
    send_message(owner_.get(), ending_);
  }

  /// Killing a child hands its children to us, so repeat until none is left.
  void end_tree() {
    const Instant deadline = Clock::now() + nested_keeper_limit;
    for (pid_t ended = 0; (ended = ::waitpid(-1, nullptr, WNOHANG)) >= 0;) {
      if (ended == spare_.pid) {
        spare_ = {};
      }
      const std::vector<pid_t> children = children_but_the_spare();
      if (children.empty() && spare_.pid > 0) {
        return;
      }
      for (const pid_t child : children) {
        await_if_keeper(child, deadline);
        // Kill its whole process group too, so that a tree cannot fork faster than it is killed.
        ::kill(-child, SIGKILL);
        ::kill(child, SIGKILL);
      }
      for (const pid_t child : children) {
        ::waitpid(child, nullptr, 0);
      }
    }
  }

  struct Spare {
    pid_t pid = -1;
    Path program;
    std::uint64_t key = 0;
    PythonChannel channel;
  };

  Fd owner_;
  Spare spare_;
  Fd signals_;
  pid_t program_ = -1;
  Instant started_;
  Instant next_survey_;
  Tripwires tripwires_;
  timer_t watchdog_ = {};
  bool in_grace_ = false;
  bool killing_ = false;
  bool needs_contact_ = false;
  /// What its owner will hear of the program's end.
  pb::KeeperEvent ending_;
  Path scratch_;
  Fd scratch_guard_;
  std::optional<MemoryGuard> memory_;
  std::optional<LeaseClock> lease_;
  Fd held_;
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
