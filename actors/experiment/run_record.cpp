#include "actors/experiment/run_record.hpp"

#include "actors/experiment/trial_rows.hpp"

namespace troupe {
namespace {

template <class List>
void keep_first(List* list) {
  if (list->size() > 1) {
    list->DeleteSubrange(1, list->size() - 1);
  }
}

void shorten_lists(pb::Experiment& experiment) {
  if (experiment.has_tune()) {
    pb::Tune& tune = *experiment.mutable_tune();
    keep_first(tune.mutable_points());
    keep_first(tune.mutable_enqueue());
    for (pb::Dimension& dimension : *tune.mutable_space()) {
      keep_first(dimension.mutable_choices());
    }
  }
}

}  // namespace

pb::Run brief_of(pb::Run run) {
  pb::RunSpec& spec = *run.mutable_spec();
  spec.clear_inputs();
  spec.clear_hints();
  spec.clear_files();
  spec.clear_overrides();
  shorten_lists(*spec.mutable_experiment());
  if (spec.has_best()) {
    shorten_lists(*spec.mutable_best());
  }
  if (run.has_train()) {
    keep_first(run.mutable_train()->mutable_items());
  }
  return run;
}

void drop_old_trials(pb::Run& run) {
  if (!run.job().old_statuses().empty()) {
    pb::JobResult job = std::move(*run.mutable_job());
    count_statuses(job.old_statuses(), job);
    job.clear_old_statuses();
    job.clear_old_failures();
    job.clear_old_trials();
    // Only a copy is free of the memory that the cleared fields still hold.
    *run.mutable_job() = job;
  }
}

}  // namespace troupe
