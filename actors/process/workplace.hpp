#pragma once

#include <string>
#include <vector>

#include "messages/wire.pb.h"
#include "troupe/error.hpp"
#include "troupe/workplace.hpp"

namespace troupe {

/// A command that runs the lines of `setup` in bash, and then becomes `argv`. Anyone can read a
/// command line, so the lines travel in `environment`, which the command must be started with.
std::vector<std::string> after_setup(const std::string& setup, std::vector<std::string> argv,
                                     Environment& environment);

/// Gives `workplace` the experiment's folder, time limit and environment. This runs the
/// experiment's `setup` lines, once, and keeps the variables that they leave behind.
Result<> furnish(Workplace& workplace, const pb::WorkerParams& params);

}  // namespace troupe
