#pragma once

#include "actors/coordinator/submission.hpp"

namespace troupe {

/// An error's key is below `key`. A topology that is written as a count of devices is moved to its
/// own field.
Result<> complete_resources(const std::string& key, pb::Resources& resources,
                            std::uint32_t processes);

/// Checks the `job` and `tune` sections, and adds what they need to the submission.
Result<> complete_job(Submission& submission);

}  // namespace troupe
