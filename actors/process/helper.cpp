#include "actors/process/helper.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "actors/base/machine.hpp"
#include "actors/net/sockets.hpp"
#include "actors/process/bundle.hpp"

namespace troupe {
namespace {

constexpr int parent_socket = 3;
/// A worker process takes on its run's `env`, whose LD_LIBRARY_PATH might not suit this program.
const Environment first_environment = current_environment();  // NOLINT(cert-err58-cpp)
bool copies_allowed = false;

}  // namespace

void allow_copies() { copies_allowed = true; }

Result<pid_t> start_copy(std::vector<std::string> arguments, int output, int socket) {
  if (!copies_allowed) {
    return fail("only a node binary can start `troupe {}`", arguments.at(0));
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  if (socket >= 0) {
    posix_spawn_file_actions_adddup2(&actions, socket, parent_socket);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, parent_socket + (socket >= 0 ? 1 : 0));
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);

  arguments.insert(arguments.begin(), "troupe");
  std::vector<char*> argv(arguments.size() + 1);
  std::ranges::transform(arguments, argv.begin(), [](std::string& word) { return word.data(); });
  Environment environment = first_environment;
  std::vector<char*> variables(environment.size() + 1);
  std::ranges::transform(environment, variables.begin(),
                         [](std::string& entry) { return entry.data(); });
  pid_t pid = -1;
  const int error = ::posix_spawn(&pid, own_executable().c_str(), &actions, &attributes,
                                  argv.data(), variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    errno = error;
    return system_failure(fmt::format("cannot start `troupe {}`", arguments.at(1)));
  }
  return pid;
}

Result<Helper> start_helper(std::string_view role) {
  auto [ours, theirs] = TRY(socket_pair());
  // The helper prints to stderr, since with --json the parent's stdout must hold just one object.
  const pid_t pid = TRY(start_copy({std::string(role)}, STDERR_FILENO, theirs.get()));
  return Helper{.pid = pid, .socket = std::move(ours)};
}

Result<Fd> take_parent_socket() {
  struct stat status = {};
  if (::fstat(parent_socket, &status) != 0 || !S_ISSOCK(status.st_mode)) {
    return bad_input("this command is for Troupe's own use");
  }
  ::fcntl(parent_socket, F_SETFD, FD_CLOEXEC);
  // Otherwise process listings would show "exe".
  ::prctl(PR_SET_NAME, "troupe");
  return Fd(parent_socket);
}

}  // namespace troupe
