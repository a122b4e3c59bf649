#include "actors/process/launcher.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <mutex>

#include "actors/process/exit_status.hpp"
#include "actors/process/helper.hpp"

namespace troupe {
namespace {

class Child final : public WorkerProcess {
public:
  void stop(bool force) override {
    const std::scoped_lock lock(mutex_);
    signal_ = force ? SIGKILL : SIGTERM;
    deliver_signal();
  }

  /// Runs on one thread from start to end, since the child dies with the thread that started it.
  std::string live(pb::ProcessSetup& setup, const ChildLauncher::Introduce& introduce) {
    auto helper = start_helper(worker_process_role);
    if (!helper) {
      return "never ran: " + helper.error().message;
    }
    set_pid(helper->pid);
    introduce(setup, std::move(helper->socket));
    setup = {};
    // Forget the pid before reaping frees it for another process.
    siginfo_t ended = {};
    TEMP_FAILURE_RETRY(::waitid(P_PID, static_cast<id_t>(helper->pid), &ended, WEXITED | WNOWAIT));
    set_pid(-1);
    int status = 0;
    ::waitpid(helper->pid, &status, 0);
    return ExitStatus::from_wait(status).describe();
  }

private:
  void set_pid(pid_t pid) {
    const std::scoped_lock lock(mutex_);
    pid_ = pid;
    deliver_signal();
  }

  void deliver_signal() const {
    if (pid_ > 0 && signal_ != 0) {
      ::kill(pid_, signal_);
      // A stopped process would not act on SIGTERM.
      ::kill(pid_, SIGCONT);
    }
  }

  std::mutex mutex_;
  pid_t pid_ = -1;
  int signal_ = 0;
};

}  // namespace

std::shared_ptr<WorkerProcess> ChildLauncher::start(pb::ProcessSetup setup, OnExit on_exit) {
  auto child = std::make_shared<Child>();
  executors_.make(system_, "child")
      ->post([child, setup = std::move(setup), introduce = introduce_,
              on_exit = std::move(on_exit)]() mutable { on_exit(child->live(setup, introduce)); });
  return child;
}

}  // namespace troupe
