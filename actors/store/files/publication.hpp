#pragma once

// The receiving side of a pb::Delivery. Files wait under `incoming/` in the run's folder until
// every node's part is there, and only then reach `output/` or `checkpoints/`. Each step can be
// repeated, so a set that a crash interrupts is finished by the next call.

#include <string>

#include "actors/base/files.hpp"
#include "actors/experiment/sweep.hpp"
#include "messages/jobs.pb.h"

namespace troupe {

/// Where a node writes its part, within the run's folder: the files below `files/`, and then their
/// pb::Changes as `changes`.
std::string incoming_path(const pb::Delivery& delivery);
/// A place for a node's own use during an attempt. The next attempt deletes it.
std::string scratch_path(const pb::Delivery& delivery);
/// The whole save before the one in `mirror_path`.
std::string previous_mirror_path(JobId job);
/// Holds output that could not be published, because it came too late, without its other parts, or
/// from a disk that failed.
inline constexpr const char* recovered_folder = "recovered";
/// The place in there for one node's output of one attempt.
std::string recovered_path(const pb::Delivery& delivery);
/// The place in there for what earlier attempts changed in their copy of `files`.
std::string earlier_changes_path(const pb::BeginAttempt& begin);

/// `root` is the run's folder. Only one of these calls may run on it at a time.
Result<> take_delivery(const Path& root, const pb::Delivery& delivery);
Result<> begin_attempt(const Path& root, const pb::BeginAttempt& begin);
/// Gives the run links of its own to the input's files, unless it has them.
Result<> link_input(const Path& root, const pb::PinnedInput& input);
/// Deletes the partial files, and what waits under `incoming/`, where nothing has been written for
/// `age`. Output that has arrived whole is kept. The latest attempts of a run that goes on are left
/// alone.
void free_partial_files(const Path& root, bool goes_on, Duration age);

}  // namespace troupe
