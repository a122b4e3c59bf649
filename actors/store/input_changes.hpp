#pragma once

// Compares the files that a run was submitted with and those of a later submission.

#include <ctime>
#include <string>
#include <vector>

#include "messages/state.pb.h"

namespace troupe {

inline double in_seconds(const timespec& time) {
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

/// Sorts the files. If they are too many for a run's record, it replaces those of the largest
/// folders with one entry for each folder.
void compact_inputs(pb::Inputs& inputs);

struct InputChange {
  std::string path;
  /// Such as "the file model.py changed".
  std::string text;
};

/// What has changed since `run` was submitted, apart from what it may have written itself. A run
/// that has no end is taken to be still going on.
std::vector<InputChange> changed_inputs(const pb::Run& run, const pb::Inputs& now);

/// Marks in `now` the files that `run` or an earlier version of it has created.
void mark_outputs(const pb::Run& run, pb::Inputs& now);

}  // namespace troupe
