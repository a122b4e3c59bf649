#include "actors/store/job_resumption.hpp"

#include <algorithm>

#include "actors/base/sweep.hpp"

namespace troupe {
namespace {

/// A new submission has its own goodput, and gives every node another chance.
pb::JobContext lasting_part(const pb::JobContext& context) {
  pb::JobContext kept;
  *kept.mutable_history() = context.history();
  kept.set_mirrored(context.mirrored());
  if (context.has_checkpoint()) {
    *kept.mutable_checkpoint() = context.checkpoint();
  }
  return kept;
}

bool is_done(const pb::Unit& unit) {
  return unit.status() == pb::Run::SUCCEEDED || unit.status() == pb::Run::STOPPED;
}

}  // namespace

bool have_results(const Units& units) {
  return std::ranges::any_of(units, [](const pb::Unit& unit) {
    return is_done(unit) || unit.context().has_checkpoint() || unit.context().mirrored();
  });
}

void renew_units(Units& units, const pb::RunSpec& spec, bool forget_trials) {
  const bool failures_count =
      !spec.experiment().tune().metric().empty() && std::ranges::any_of(units, is_done);
  for (pb::Unit& unit : units) {
    if (is_done(unit) ||
        (failures_count && unit.status() == pb::Run::FAILED && unit.index() != best_unit)) {
      continue;
    }
    unit.set_status(pb::Run::QUEUED);
    unit.set_restarts(0);
    if (unit.has_context()) {
      *unit.mutable_context() = lasting_part(unit.context());
    }
    if (forget_trials) {
      unit.clear_trial();
    } else if (const pb::Tune& tune = spec.experiment().tune();
               unit.has_trial() && unit.index() != best_unit &&
               (unit.index() > 0 || !is_hybrid(tune))) {
      tune.has_trial_time() ? unit.mutable_trial()->set_time_limit(tune.trial_time())
                            : unit.mutable_trial()->clear_time_limit();
    }
  }
}

Result<> forget_best(Units& units, const Path& run_folder) {
  const auto best = std::ranges::find(units, best_unit, &pb::Unit::index);
  if (best == units.end() || !best->has_trial()) {
    return {};
  }
  for (const char* kind : {"output", "checkpoints"}) {
    if (const Path folder = run_folder / kind / unit_name(best_unit); path_exists(folder)) {
      TRY(rename_file(folder, fmt::format("{}.attempt-{}", folder.string(), best->started())));
    }
  }
  best->set_status(pb::Run::QUEUED);
  best->set_restarts(0);
  best->clear_trial();
  best->clear_context();
  return {};
}

pb::JobResult summary_of(const Units& units, const pb::RunSpec& spec) {
  pb::JobResult summary;
  const bool search = is_search(spec.experiment());
  std::string& statuses = *summary.mutable_statuses();
  statuses.assign(search ? 0 : spec.units(), pb::Run::QUEUED);
  for (const pb::Unit& unit : units) {
    if (search && unit.has_trial() && unit.index() != best_unit) {
      statuses.resize(std::max<std::size_t>(statuses.size(), unit.index() + 1), pb::Run::QUEUED);
    }
  }
  for (const pb::Unit& unit : units) {
    if (unit.index() < statuses.size()) {
      statuses[unit.index()] = static_cast<char>(unit.status());
    }
  }
  return summary;
}

}  // namespace troupe
