#pragma once

#include "actors/job/attempt.hpp"

namespace troupe {

/// Why an attempt that is over ended, and who failed first. It leaves the action open, unless no
/// attempt could do better.
pb::AttemptRecord diagnose(const Attempt& attempt, const pb::Job& job);

/// Such as "exited with status 3", with the process's last words on further lines.
std::string describe_exit(const pb::Exit& exit, const pb::Job& job);

inline bool is_failure(pb::AttemptRecord::Reason reason) {
  return reason != pb::AttemptRecord::SUCCEEDED && reason < pb::AttemptRecord::NODE_LOST;
}

}  // namespace troupe
