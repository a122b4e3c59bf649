#pragma once

// A coordinator's errands that take several requests to the actors below it.

#include <string>
#include <vector>

#include "actors/coordinator/active_run.hpp"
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

using StartRun = std::function<void(const pb::OpenRun&, const Answer<pb::Admission>&)>;

/// Starts the recalled runs again. One that cannot be is left interrupted, with the reason. Fails
/// if the store takes no writes: nodes must not be told to forget results that it cannot keep.
void take_up_all(Actor<Coordinator>& self, const Store& store, pb::Recalled recalled,
                 const StartRun& start, const Answer<void>& then);

void drain_durably(Actor<Coordinator>& self, const Store& store, const Scheduler& scheduler,
                   const pb::Drain& request, const Answer<pb::NodeList>& then);

/// With the latest news of those that are going on.
void list_runs(Actor<Coordinator>& self, const Store& store, ActiveRuns& active,
               const pb::ListRuns& request, const Answer<pb::RunList>& then);

void list_actors(Actor<Coordinator>& self, const JobManager& job_manager, const ActiveRuns& active,
                 pb::ListActors request, const Answer<pb::ActorList>& then);

void remove_run(Actor<Coordinator>& self, const Store& store, const ActiveRuns& active,
                const pb::RemoveRun& request, const Answer<pb::Done>& then);

/// Stores the order before the job manager gets it, so that a restart cannot undo it.
void stop_durably(Actor<Coordinator>& self, const Store& store, const JobManager& job_manager,
                  ActiveRuns& active, const pb::StopRun& order);

/// Unless the run has ended.
void save_summary(Actor<Coordinator>& self, const Store& store, ActiveRun* run);

void close_unstarted(Actor<Coordinator>& self, const Store& store, pb::Run run,
                     pb::Run::Status status, const std::string& error,
                     const std::function<void(const pb::RunEnded&)>& then);

/// A standing coordinator that is only restarting keeps them.
void give_back_machines(Actor<Coordinator>& self, const Autoscaler& autoscaler, const pb::Run& run,
                        const std::function<void()>& then);

}  // namespace troupe
