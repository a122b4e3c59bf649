#pragma once

#include "messages/wire.pb.h"
#include "troupe/error.hpp"

namespace troupe {

/// The most that `train.generations` can be. A run with a budget of steps has this by default.
inline constexpr std::uint64_t unlimited_generations = 4'000'000'000;

inline bool is_active(const pb::Run& run) {
  return run.status() == pb::Run::QUEUED || run.status() == pb::Run::RUNNING;
}

/// Whether the run's coordinator lives inside its own `troupe run`. Only the runs of a standing
/// coordinator belong to a user.
inline bool is_embedded(const pb::RunSpec& spec) { return spec.user().empty(); }

/// Whether a training has a score or has made an update, and so has something to resume from.
inline bool has_learnt(const pb::TrainTotals& totals) {
  return totals.has_reward() || totals.skipped_generations() < totals.generations();
}

/// Whether workers that need these compete for them on the coordinator's own machine. Its CPUs are
/// not rationed.
inline bool is_scarce(const pb::Resources& resources) {
  return resources.gpus().count() + resources.tpus().count() > 0 || resources.has_memory();
}

/// An embedded run keeps its trainer in its own process, unless that would run a plugin's code.
inline bool hosts_own_trainer(const pb::RunSpec& spec) {
  return is_embedded(spec) && spec.experiment().has_train() && spec.plugins().empty();
}

/// Whether the run needs an allocation that the coordinator's own machine may be unable to give.
inline bool competes_for_this_machine(const pb::RunSpec& spec) {
  return spec.local() &&
         (spec.experiment().has_job() || is_scarce(spec.experiment().pool().resources()));
}

/// A success that is not on disk is none.
inline pb::RunEnded unless_stored(pb::RunEnded ended, const Error& why_not) {
  if (ended.run().status() == pb::Run::SUCCEEDED) {
    ended.mutable_run()->set_status(pb::Run::FAILED);
    ended.mutable_run()->set_error(why_not.message);
  }
  return ended;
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
  if (progress.has_actors()) {
    *run.mutable_actors() = progress.actors();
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

/// Notes the run that the next name of the experiment's `after` means, and pins the inputs that
/// have that name.
void note_predecessor(pb::RunSpec& spec, const pb::Run& run);
/// The key that has that next name, for an error.
std::string key_of_predecessor(const pb::RunSpec& spec);

}  // namespace troupe
