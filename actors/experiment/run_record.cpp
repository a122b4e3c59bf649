#include "actors/experiment/run_record.hpp"

#include <algorithm>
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

void note_predecessor(pb::RunSpec& spec, const pb::Run& run) {
  for (const auto& [name, wanted] : spec.experiment().inputs()) {
    if (wanted == spec.experiment().after(spec.after_size())) {
      pb::PinnedInput& input = *spec.add_pinned_inputs();
      input.set_name(name);
      input.set_run(run.id());
      input.set_submitted(run.submitted());
      input.set_folder(run.folder());
      input.set_trains(!run.spec().experiment().has_job() && run.spec().experiment().has_train());
    }
  }
  std::ranges::sort(*spec.mutable_pinned_inputs(), {}, &pb::PinnedInput::name);
  spec.add_after(run.id());
}

std::string key_of_predecessor(const pb::RunSpec& spec) {
  for (const auto& [name, wanted] : spec.experiment().inputs()) {
    if (wanted == spec.experiment().after(spec.after_size())) {
      return "inputs." + name;
    }
  }
  return "after";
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
