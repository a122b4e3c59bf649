#pragma once

#include "actors/client/coordinator_client.hpp"
#include "apps/reports/console.hpp"

namespace troupe {

/// A standing coordinator's folder may be on another machine. If so, this copies the run's policies
/// or output below `folder`, and points the record there.
void fetch_results(CoordinatorClient& client, Console& console, const Path& folder, pb::Run& run);

}  // namespace troupe
