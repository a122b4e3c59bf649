#include "actors/process/exit_status.hpp"

#include <fmt/core.h>
#include <sys/wait.h>

#include <cstring>

namespace troupe {

ExitStatus ExitStatus::from_wait(int wait_status) {
  return WIFSIGNALED(wait_status) ? ExitStatus{.signal = WTERMSIG(wait_status)}
                                  : ExitStatus{.code = WEXITSTATUS(wait_status)};
}

std::string ExitStatus::describe() const {
  if (signal == 0) {
    return fmt::format("exited with status {}", code);
  }
  const char* name = ::sigabbrev_np(signal);
  return name != nullptr ? fmt::format("was killed by SIG{} (signal {})", name, signal)
                         : fmt::format("was killed by signal {}", signal);
}

}  // namespace troupe
