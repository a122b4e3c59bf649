#pragma once

#include <map>
#include <string>

#include "actors/store/catalog.hpp"
#include "troupe/registry.hpp"

namespace troupe {

/// The ids of the runs that have not ended, each with whether it publishes whole rows.
using OpenRuns = std::map<std::string, bool>;

/// Decides whether a submission starts a new version, resumes or extends the latest, or has nothing
/// left to do. Unless it has nothing to do, its record and its folder in `store` are then written.
Result<pb::OpenedRun> open_run(const pb::OpenRun& request, const Path& store, Catalog& catalog,
                               const Registry& registry, OpenRuns& open_runs);

}  // namespace troupe
