#pragma once

#include "actors/experiment/submission/submission.hpp"

namespace troupe {

/// Checks the resources at `key`. A topology that is written as a count of devices is moved to its
/// own field.
Result<> complete_resources(const std::string& key, pb::Resources& resources,
                            std::uint32_t processes);

/// The names of `tune` that appear in no command, variable of `env` or condition.
std::vector<std::string> unused_names(const pb::Experiment& experiment);

/// Checks the `job` section and a sweep, and adds what they need to the submission.
Result<> complete_job(Submission& submission);

/// Whether the command or `env` has `{name}`. A function gets every value.
bool uses_placeholder(const pb::Experiment& experiment, const std::string& name);
/// Whether the space, or the points, have this name.
bool is_searched(const pb::Tune& tune, const std::string& name);

}  // namespace troupe
