#pragma once

// What it means to submit a name that has been run before.

#include <string>
#include <vector>

#include "messages/wire.pb.h"
#include "troupe/registry.hpp"

namespace troupe {

/// "USER/NAME", or "NAME" without a user. All versions of a run share it.
std::string series_of(const pb::RunSpec& spec);
std::string series_of(const std::string& run_id);

/// What differs from how `run` was submitted, in words that hold no secret. The pool never counts,
/// as it cannot change the answer; nor does a raised budget.
std::vector<std::string> list_changes(const pb::Run& run, const pb::RunSpec& after,
                                      const Registry& registry);

/// The same on indented lines, of which there are only so many.
std::string changes_as_text(const std::vector<std::string>& changes);

/// Whether any of those changes is to a setting under `tune`.
bool changes_search(const pb::RunSpec& before, const pb::RunSpec& after, const Registry& registry);

/// Where `after` leaves a metric's goal or the framework to the default, it takes what the stored
/// run began with. Returns whether that changed it.
bool keep_defaults(const pb::RunSpec& before, pb::RunSpec& after);

/// Whether `after` asks a run that has succeeded for more: a larger budget, or another `run_best`.
bool asks_for_more(const pb::RunSpec& before, const pb::RunSpec& after);

/// Whether `after` allows more generations, steps or time.
bool raises_budget(const pb::RunSpec& before, const pb::RunSpec& after);

/// Whether it is a search whose trials keep their meaning in another space.
bool can_change_space(const pb::RunSpec& spec);
/// Whether `after` has other points than `before`.
bool changes_trials(const pb::RunSpec& before, const pb::RunSpec& after);

/// Whether `latest` is itself the answer to a submission with `unless_done`.
bool is_done_already(const pb::Run& latest, const pb::Submit& submit, const Registry& registry);

/// Whether `submit` starts a new version rather than going on with `latest`.
bool needs_new_version(const pb::Run& latest, const pb::Submit& submit, const Registry& registry);

/// Whether a run that has made progress may go on under the submitted spec.
Result<> check_resumable(const pb::Run& latest, const pb::Submit& submit, const Registry& registry);

/// Whether the values that a search has may be ranked with those that it would get.
Result<> check_comparable(const pb::Run& latest, const pb::RunSpec& after);

/// Whether `run_best` would run something else, with the same winner.
bool changes_best(const pb::RunSpec& before, const pb::RunSpec& after);

}  // namespace troupe
