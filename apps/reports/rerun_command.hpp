#pragma once

#include <string>

#include "messages/state.pb.h"
#include "troupe/registry.hpp"

namespace troupe {

/// The shell command with which a user can run that trial's values by hand.
std::string command_for_trial(const pb::Run& run, const pb::Trial& trial, const Registry& registry);

}  // namespace troupe
