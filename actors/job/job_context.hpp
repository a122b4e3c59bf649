#pragma once

// The rules by which a job's context changes. Times are in seconds since 1970.

#include "actors/job/attempt.hpp"

namespace troupe {

/// Adds the attempt to the history, unless it is there.
void begin_attempt(pb::JobContext& context, const Attempt& attempt, double now);

/// Takes its steps and checkpoints. Returns whether there is a new checkpoint to store.
bool follow_attempt(pb::JobContext& context, const Attempt& attempt);

/// What follows a diagnosis. `restarts` is how many the job has spent.
pb::AttemptRecord::Action choose_action(const pb::AttemptRecord& diagnosis, const Attempt& attempt,
                                        const pb::Job& job, std::uint32_t restarts);

/// Returns whether that failure has put the node where it began into quarantine.
bool count_against_node(pb::JobContext& context, const pb::AttemptRecord& diagnosis,
                        const pb::Job& job, double now);

/// Completes the attempt's entry in the history.
void end_attempt(pb::JobContext& context, const pb::AttemptRecord& outcome, double now);

/// Lets the nodes back in that only kept failing. False if there are none.
bool lift_quarantine(pb::JobContext& context);

/// What a further attempt will start from, for the user.
std::string describe_restart_point(const pb::JobContext& context, const pb::Job& job);

}  // namespace troupe
