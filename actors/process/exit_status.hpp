#pragma once

#include <string>

namespace troupe {

struct ExitStatus {
  int code = 0;
  /// Zero unless a signal ended the process.
  int signal = 0;

  static ExitStatus from_wait(int wait_status);

  [[nodiscard]] bool succeeded() const { return code == 0 && signal == 0; }
  /// "exited with status 3" or "was killed by SIGSEGV".
  [[nodiscard]] std::string describe() const;
};

}  // namespace troupe
