#pragma once

// A coordinator's errands that take several requests to its store and its scheduler.

#include <string>
#include <vector>

#include "actors/interfaces.hpp"
#include "actors/runtime/actor.hpp"

namespace troupe {

/// Answers with the first of these runs that has yet to succeed, or "" if all have. Fails if one
/// will not.
void find_awaited(Actor<Coordinator>& self, const Store& store, std::vector<std::string> ids,
                  const Answer<std::string>& then);

/// Tells the scheduler which nodes were being drained, too.
void recall_runs(Actor<Coordinator>& self, const Store& store, const Scheduler& scheduler,
                 const Answer<pb::Recalled>& then);

void drain_durably(Actor<Coordinator>& self, const Store& store, const Scheduler& scheduler,
                   const pb::Drain& request, const Answer<pb::NodeList>& then);

}  // namespace troupe
