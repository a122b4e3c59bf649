#pragma once

#include <string>

#include "actors/base/files.hpp"
#include "apps/node/console.hpp"
#include "messages/state.pb.h"

namespace troupe {

/// Adds `job`, and for a sweep `tune`.
void add_job_json(Json& json, const pb::Run& run);
std::string job_as_text(const pb::Run& run);

/// For a sweep, such as "7/20 done, 1 failed, 2 running".
std::string trial_counts(const pb::Run& run);
/// Without their numbers, in visiting order.
Json trial_params(const pb::RunSpec& spec);

Json device_as_json(const pb::Device& device);

}  // namespace troupe
