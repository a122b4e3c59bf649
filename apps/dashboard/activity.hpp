#pragma once

// What a run's actors and tasks have been doing, as docs/dashboard.md describes it.

#include "apps/dashboard/run_file.hpp"
#include "apps/reports/console.hpp"

namespace troupe {

Result<Json> activity_of(const ArtifactCalls& artifacts, const pb::Run& run);

}  // namespace troupe
