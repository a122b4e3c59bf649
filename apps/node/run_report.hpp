#pragma once

#include <cstdint>
#include <string>

#include "apps/node/console.hpp"
#include "messages/state.pb.h"

namespace troupe {

/// Written by hand, since Protobuf's own JSON quotes large integers and leaves out zeros.
Json run_as_json(const pb::Run& run);

/// `new_evaluations` are those of this invocation, if known, for the rate.
std::string run_as_text(const pb::Run& run, std::uint64_t new_evaluations);

}  // namespace troupe
