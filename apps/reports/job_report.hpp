#pragma once

#include <string>

#include "actors/base/files.hpp"
#include "apps/reports/console.hpp"
#include "apps/reports/trials.hpp"
#include "messages/state.pb.h"
#include "troupe/registry.hpp"

namespace troupe {

/// Adds `job`, and for a sweep or a search the counts of its trials.
void add_job_json(Json& json, const pb::Run& run);

Json swept_trial_as_json(const pb::Run& run, const Trials& trials, std::size_t id);
std::string job_as_text(const pb::Run& run, const Trials& trials);

/// For a sweep, such as "7/20 trials succeeded, 1 failed, 2 running".
std::string trial_counts(const pb::Run& run);
/// The points that `tune` would try, in order. Nothing unless the space is finite and small enough.
std::optional<std::vector<pb::Point>> list_candidates(const pb::RunSpec& spec,
                                                      const Registry& registry);

Json device_as_json(const pb::Device& device);

}  // namespace troupe
