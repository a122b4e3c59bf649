#pragma once

#include "actors/tuner/parallel/layout.hpp"
#include "messages/trials.pb.h"

namespace troupe {

/// Sets the trial's derived values, and the arguments and file edits that `run_cmd` makes of it.
/// `final` chooses `run_best_stage` over `search_stage`. An error's key is below the params.
Result<> apply_run_cmd(const Layout& layout, const pb::HybridParams& params, bool final,
                       pb::Trial& trial);

}  // namespace troupe
