#pragma once

#include "messages/wire.pb.h"
#include "troupe/error.hpp"
#include "troupe/workplace.hpp"

namespace troupe {

/// Gives `workplace` the experiment's folder, time limit and environment. This runs the
/// experiment's `setup` lines, once, and keeps the variables that they leave behind.
Result<> furnish(Workplace& workplace, const pb::WorkerParams& params);

}  // namespace troupe
