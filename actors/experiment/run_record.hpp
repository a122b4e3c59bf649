#pragma once

#include "messages/wire.pb.h"
#include "troupe/error.hpp"

namespace troupe {

inline bool is_active(const pb::Run& run) {
  return run.status() == pb::Run::QUEUED || run.status() == pb::Run::RUNNING;
}

/// Whether a training has a score or has made an update, and so has something to resume from.
inline bool has_learnt(const pb::TrainTotals& totals) {
  return totals.has_reward() || totals.skipped_generations() < totals.generations();
}

/// Whether a pool on the coordinator's own machine needs the scheduler at all.
inline bool needs_local_allocation(const pb::Resources& resources) {
  return resources.gpus().count() + resources.tpus().count() > 0 || resources.has_memory();
}

/// Whether the coordinator's own machine must be among the nodes.
inline bool needs_this_machine(const pb::RunSpec& spec) {
  return spec.local() && (spec.experiment().has_job() ||
                          needs_local_allocation(spec.experiment().pool().resources()));
}

/// The state of an assignment that has been ordered, and has done nothing yet.
inline pb::AssignmentState initial_state(const pb::StartAssignment& plan) {
  pb::AssignmentState state;
  *state.mutable_id() = plan.id();
  *state.mutable_allocations() = plan.allocations();
  for (const pb::ProcessPlan& process : plan.processes()) {
    state.set_working(state.working() + (process.auxiliary() ? 0 : 1));
    state.add_ranks()->set_rank(process.rank());
  }
  return state;
}

inline bool succeeded(const pb::Exit& exit) {
  return exit.cause() == pb::Exit::ENDED && exit.code() == 0 && exit.signal() == 0;
}

/// The record as lists of runs have it, whose size depends on neither the run's trials nor its
/// files. The lists in `tune` and `train.items` keep their first entry, so that `is_search` and
/// tests for emptiness still hold.
pb::Run brief_of(pb::Run run);

/// Release 0.1.0 copied all trials into the record. This leaves only their counts.
void drop_old_trials(pb::Run& run);

inline void apply_progress(const pb::Progress& progress, pb::Run& run) {
  run.set_status(progress.queued() ? pb::Run::QUEUED : pb::Run::RUNNING);
  run.set_waiting(progress.waiting());
  if (progress.has_totals()) {
    *run.mutable_train()->mutable_totals() = progress.totals();
    *run.mutable_train()->mutable_workers() = progress.shares();
  }
  if (progress.has_job()) {
    *run.mutable_job() = progress.job();
    *run.mutable_places() = progress.places();
  }
}

/// Asks `list_page` for one page of runs after another, and hands each run to `visit`.
template <class ListPage, class Visit>
Result<> for_each_run(const ListPage& list_page, const Visit& visit) {
  pb::ListRuns request;
  for (bool more = true; more;) {
    pb::RunList page = TRY(list_page(request));
    for (pb::Run& run : *page.mutable_runs()) {
      visit(run);
    }
    request.set_from(page.next());
    more = page.next() != 0;
  }
  return {};
}

}  // namespace troupe
