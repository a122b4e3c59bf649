#pragma once

#include <cstdint>
#include <string>

#include "apps/reports/console.hpp"
#include "apps/reports/trials.hpp"
#include "messages/state.pb.h"

namespace troupe {

/// Written by hand, since Protobuf's own JSON quotes large integers and leaves out zeros.
Json run_as_json(const pb::Run& run, const Trials& trials);
/// Prints `text`, and builds the run's JSON only if that is wanted.
void print_run(Console& console, const pb::Run& run, const Trials& trials, std::string_view text);

/// For a list of runs: how far it is, and what is wrong with it.
std::string note_on(const pb::Run& run);
Json run_in_brief(const pb::Run& run);

/// `new_evaluations` are those of this invocation, if known, for the rate.
std::string run_as_text(const pb::Run& run, const Trials& trials, std::uint64_t new_evaluations);

}  // namespace troupe
