#include "apps/cli/process.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include <csignal>
#include <cstdio>
#include <iostream>
#include <thread>

#include "actors/base/output.hpp"
#include "actors/node/private_folders.hpp"

namespace troupe {
namespace {

/// Some tools signal a process and then its group; that is one interruption, not two.
constexpr Duration same_interruption = 1s;

/// A coordinator holds a socket for each worker process.
void raise_descriptor_limit() {
  rlimit limit = {};
  if (::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 65536));
    ::setrlimit(RLIMIT_NOFILE, &limit);
  }
}

/// The first signal goes to the inbox, for an orderly end. A later one ends the process at once,
/// which loses no more than a crash would.
void forward_signals(Inbox& inbox, std::atomic<int>& received, const std::vector<int>& more) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  for (const int number : more) {
    sigaddset(&signals, number);
  }
  sigdelset(&signals, SIGHUP);
  // nohup means it.
  if (struct sigaction hangup = {};
      ::sigaction(SIGHUP, nullptr, &hangup) == 0 && hangup.sa_handler != SIG_IGN) {
    sigaddset(&signals, SIGHUP);
  }
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals, &inbox, &received] {
    Signal signal = {};
    ::sigwait(&signals, &signal.number);
    const Instant first = Clock::now();
    received = signal.number;
    inbox.push(signal);
    while (::sigwait(&signals, &signal.number) != 0 || Clock::now() - first < same_interruption) {
    }
    std::_Exit(exit_status_for(signal));
  }).detach();
}

}  // namespace

Process::Process(Registry registry, bool json) : registry_(std::move(registry)), console_(json) {
  // Failed writes are handled where they happen.
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);
  // If the parent ignored it, children's exit statuses would be thrown away.
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
}

Result<CoordinatorClient*> Process::start(const std::vector<int>& more_signals,
                                          std::optional<double> link_timeout) {
  raise_descriptor_limit();
  forward_signals(inbox_, signal_, more_signals);
  runtime_ = TRY(Runtime::start(registry_, link_timeout));
  client_ = std::make_unique<CoordinatorClient>(*runtime_, inbox_);
  return client_.get();
}

Result<> Process::become_coordinator(const Path& folder, double lease_seconds) {
  coordinator_ = TRY(CoordinatorServer::start(*runtime_, *client_, folder, lease_seconds));
  return {};
}

Result<WorkerNode*> Process::become_node(const pb::NodeInfo& info, const Path& folder,
                                         std::uint64_t cache_size,
                                         std::shared_ptr<const OwnLaunch> launch) {
  Output::spill_to(std::filesystem::absolute(folder));
  node_ = TRY(WorkerNode::start(*runtime_, *client_, info, folder, cache_size, std::move(launch)));
  return node_.get();
}

std::optional<Signal> Process::signal() const {
  return signal_ == 0 ? std::nullopt : std::optional(Signal{signal_});
}

void Process::exit(const Result<int>& outcome) {
  console_.set_status("");
  if (!outcome) {
    console_.say("error: " + outcome.error().text());
    console_.print_result({{"status", "failed"}, {"error", outcome.error().text()}}, "");
  }
  if (before_exit_) {
    before_exit_();
  }
  if (coordinator_) {
    coordinator_->shut_down();
  } else if (node_) {
    node_->leave();
  }
  if (node_) {
    node_->stop();
  }
  if (after_stopping_) {
    after_stopping_();
  }
  if (runtime_ != nullptr) {
    runtime_->stop();
  }
  if (std::error_code ignored; scratch_.empty() || !holds_output(scratch_)) {
    std::filesystem::remove_all(scratch_, ignored);
  } else {
    console_.say(
        fmt::format("warning: output that could not be sent stays in {}/work", scratch_.string()));
  }
  int status = outcome.value_or(outcome || outcome.error().fault != Fault::bad_input ? 1 : 2);
  // A worker that its pool stops gets no real signal, but returns the status of one.
  if (Output::finish_all([&] { return signal() || status > exit_status_for({0}); })) {
    // Plugins may have printed.
    std::cout.flush();
    std::ignore = std::fflush(nullptr);
  } else if (status == 0) {
    status = exit_status_for({signal_});
  }
  // Not exit: static destructors would run under the feet of CAF's threads.
  std::_Exit(status);
}

}  // namespace troupe
