#include "apps/cli/local_node.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "actors/base/text.hpp"
#include "actors/net/sockets.hpp"
#include "actors/process/helper.hpp"
#include "apps/cli/endpoint.hpp"
#include "apps/cli/node_offer.hpp"

namespace troupe {
namespace {

/// Whether a process holds the file's lock. With `wait`, it returns once none does.
bool is_locked(const Path& file, bool wait = false) {
  const Result<Fd> opened = open_file(file, O_RDWR);
  return opened && ::flock(opened->get(), LOCK_SH | (wait ? 0 : LOCK_NB)) != 0;
}

/// Returns when the process has ended. It prints to a file, since it may outlive this one's stderr.
Result<> run_one_node(const Path& folder) {
  const Path log = folder / "node.log";
  const Fd output = TRY(open_file(log, O_WRONLY | O_CREAT | O_TRUNC, 0600));
  auto [ours, theirs] = TRY(socket_pair());
  const pid_t node =
      TRY(start_copy({std::string(local_node_role), folder.string()}, output.get(), theirs.get()));
  ::waitpid(node, nullptr, 0);
  return fail("it has ended. {}", last_line(read_file(log, 1 << 20).value_or("")));
}

}  // namespace

void keep_local_node(Process& process, const Path& folder) {
  static std::atomic<bool> exiting = false;
  const Path own = std::filesystem::absolute(folder);
  std::thread([own] {
    // One that an earlier coordinator left will dial this one.
    for (Duration pause = 100ms; !is_locked(own / "node/owner", true) && !exiting;
         pause = std::min<Duration>(2 * pause, 10s)) {
      if (const Result<> ran = run_one_node(own); !exiting) {
        spdlog::warn("starting this machine's node again: {}", ran.error().message);
      }
      std::this_thread::sleep_for(pause);
    }
  }).detach();
  process.after_stopping([own] {
    exiting = true;
    const auto pid = parse_number(trim(read_file(own / "node/owner", 100).value_or("")));
    if (pid && *pid > 1 && is_locked(own / "node/owner")) {
      ::kill(static_cast<pid_t>(*pid), SIGKILL);
    }
    // Its keepers hold this lock until they have ended their programs.
    for (const Instant start = Clock::now();
         is_locked(own / "node/lock") && Clock::now() - start < 5s;) {
      std::this_thread::sleep_for(5ms);
    }
  });
}

Result<int> run_local_node(Process& process, const Path& folder) {
  TRY(take_parent_socket());
  CoordinatorClient& client = *TRY(process.start());
  pb::NodeInfo info = TRY(describe_this_node({}));
  info.set_local(true);
  // The store beside it has every chunk already.
  WorkerNode& node = *TRY(process.become_node(info, folder / "node", 0));
  for (;;) {
    std::optional<Signal> signal;
    if (client.connect(folder).and_then([&] { return node.join(); })) {
      signal = wait_for_the_end(process.inbox());
    } else if (node.is_idle() || !path_exists(folder)) {
      return 0;
    } else {
      signal = process.inbox().pause(100ms);
    }
    if (signal) {
      return exit_status_for(*signal);
    }
  }
}

}  // namespace troupe
