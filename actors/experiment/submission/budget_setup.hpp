#pragma once

#include "actors/experiment/submission/submission.hpp"

namespace troupe {

/// Checks `tune.repeats`, `tune.budget` and `tune.scheduler`. Returns how many points the search
/// may have beyond those that its searcher chooses. An error's key is a path in the experiment.
Result<std::uint64_t> complete_budget(pb::RunSpec& spec, const Registry& registry);

}  // namespace troupe
