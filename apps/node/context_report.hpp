#pragma once

// A job's context, as `troupe status` shows it.

#include <string>

#include "apps/node/console.hpp"
#include "messages/state.pb.h"

namespace troupe {

/// The folder of its latest memory checkpoint.
std::string checkpoint_of(const pb::Run& run);

/// Keys for the run's `job`.
Json context_as_json(const pb::Run& run);
std::string context_as_text(const pb::Run& run);

}  // namespace troupe
