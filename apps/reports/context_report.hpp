#pragma once

// A job's context, as `troupe status` shows it.

#include <string>

#include "apps/reports/console.hpp"
#include "messages/state.pb.h"

namespace troupe {

/// The share of the time since training began that failures have not taken.
std::optional<double> goodput_of(const pb::Run& run);

/// The folder of its latest memory checkpoint.
std::string checkpoint_of(const pb::Run& run);

/// Keys for the run's `job`.
Json context_as_json(const pb::Run& run);
std::string context_as_text(const pb::Run& run);

}  // namespace troupe
