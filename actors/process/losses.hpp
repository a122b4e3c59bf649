#pragma once

// The ways in which a user's program can leave an evaluation without a result.

#include "actors/base/text.hpp"
#include "actors/process/program.hpp"

namespace troupe {

inline Instant evaluation_deadline(const Workplace& workplace, Instant start) {
  return workplace.timeout ? start + *workplace.timeout : Instant::max();
}

/// Stops a program that `wait` left running, and says why.
inline Failure stop_overdue(Program& program, const Workplace& workplace, Program::Event event) {
  program.stop();
  if (event == Program::Event::cancelled || !workplace.timeout) {
    return fail(Fault::lost, "the evaluation was cancelled");
  }
  return fail(Fault::lost, "the evaluation timed out after {} (train.timeout)",
              format_seconds(to_seconds(*workplace.timeout)));
}

/// "WHO exited with status 3", followed by the end of what it wrote to stderr.
inline Failure ended_badly(Fault fault, std::string_view who, const Program& program) {
  return Failure(
      Error{fault, fmt::format("{} {}", who, program.status().describe()), program.crash_report()});
}

}  // namespace troupe
