#pragma once

// What runs are compared by: their results and their settings.

#include "apps/reports/console.hpp"
#include "apps/reports/trials.hpp"
#include "troupe/registry.hpp"

namespace troupe {

/// The figures that the run has ended on, or has come to so far, by name. JSON has no numbers
/// for NaN and the infinities, so those are the words that JavaScript reads as them.
Json results_of(const pb::Run& run, const Trials& trials);

/// `settings` has those that can be shown. Variables and set-up lines may hold secrets, and a pod's
/// template both. So for each such key, `hidden` has only a word that is the same in two runs if
/// their values are. The word is of no use outside this process.
Json settings_of(const pb::Run& run, const Registry& registry);

}  // namespace troupe
