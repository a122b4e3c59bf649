#pragma once

// A run's record only counts its trials. Each trial is a row in the store, read a page at a time.

#include <functional>
#include <string_view>

#include <span>
#include <vector>
#include "messages/state.pb.h"
#include "troupe/error.hpp"

namespace troupe {

/// Sets `job.counts` from `statuses`, which has one Run.Status for each trial.
void count_statuses(std::string_view statuses, pb::JobResult& job);
std::uint64_t trials_with(const pb::JobResult& job, pb::Run::Status status);

/// A parsed point takes five times the memory of a serialised one, so whoever holds all of a
/// search's trials holds them packed. Packing leaves only the outcome readable, and drops the
/// readings.
pb::Trial packed(pb::Trial trial);
/// Harmless on a trial that is not packed.
pb::Trial unpacked(const pb::Trial& trial);

/// One trial for each point, with the id of its first repeat and the means of all as its values. It
/// has no value until every repeat has one.
std::vector<pb::Trial> merge_repeats(std::span<const pb::Trial> trials);

/// What reports need of a row. Its trial is packed.
pb::TrialRecord summary_of(const pb::TrialRecord& record);

using TrialPages = std::function<Result<pb::TrialPage>(const pb::ListTrials&)>;

/// Hands `visit` each row after `request.after`, and advances that. So another call with the same
/// request visits only the rows that have changed since.
Result<> for_each_trial(const TrialPages& pages, pb::ListTrials& request,
                        const std::function<void(pb::TrialRecord&)>& visit);

}  // namespace troupe
