#pragma once

#include "actors/experiment/submission/submission.hpp"

namespace troupe {

/// Gives an experiment whose `tune` wraps `train` a job, which runs one training. `root` is its
/// file.
Result<> wrap_training(Submission& submission, const yaml::Node& root, const Registry& registry);

/// Checks a `tune` section that needs a tuner, and adds what that needs to the submission.
Result<> complete_search(Submission& submission, const yaml::Node& root, const Registry& registry);

}  // namespace troupe
