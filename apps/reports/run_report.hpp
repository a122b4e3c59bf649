#pragma once

#include <cstdint>
#include <string>

#include "apps/reports/console.hpp"
#include "apps/reports/trials.hpp"
#include "messages/state.pb.h"

namespace troupe {

Json text_or_null(const std::string& text);

/// All that the run's record says. It is written by hand, since Protobuf's own JSON quotes large
/// integers and leaves out zeros.
Json run_as_json(const pb::Run& run);

/// A list of brief records, whose size depends on no run's trials or items.
Json runs_as_json(const std::vector<pb::Run>& runs);

/// The text of `troupe status RUN --json`, with every trial. For a search, `more` is merged in.
std::string whole_run_as_json(const pb::Run& run, const Trials& trials,
                              const Json& more = Json::object());
/// Prints `text`, and builds the run's JSON only if that is wanted.
void print_run(Console& console, const pb::Run& run, const Trials& trials, std::string_view text);

/// For a list of runs: how far it is, and what is wrong with it.
std::string note_on(const pb::Run& run);
Json run_in_brief(const pb::Run& run);

/// `new_evaluations` are those of this invocation, if known, for the rate.
std::string run_as_text(const pb::Run& run, const Trials& trials, std::uint64_t new_evaluations);

}  // namespace troupe
