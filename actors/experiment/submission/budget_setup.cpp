#include "actors/experiment/submission/budget_setup.hpp"

#include <algorithm>
#include <cmath>

#include "actors/base/text.hpp"
#include "actors/experiment/submission/job_setup.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/tuner/budget_scheduler.hpp"

namespace troupe {
namespace {

Result<> check_repeats(const pb::Experiment& experiment) {
  const pb::Tune& tune = experiment.tune();
  const std::string key = "tune.repeats";
  if (tune.metric().empty()) {
    return bad_setting(
        key, "needs a metric to take the mean of; in a sweep, make the seed a name of the space");
  }
  if (tune.repeats() > 1 && tune.has_early_stop()) {
    return bad_setting(key,
                       "early_stop would end a good point for one unlucky seed; use a `budget`, "
                       "which compares means");
  }
  if (const std::string name = experiment.has_train() ? "seed" : "repeat";
      is_searched(tune, name)) {
    return bad_setting(key, "sets {} itself, so the space cannot have that name", name);
  }
  return {};
}

Result<> check_budget(const pb::Experiment& experiment) {
  const pb::Tune& tune = experiment.tune();
  const pb::Budget& budget = tune.budget();
  const std::string key = "tune.budget.name";
  TRY(check_name(key, budget.name()));
  if (tune.metric().empty()) {
    return bad_setting("tune.metric", "missing; a budget goes to the trials that are best by it");
  }
  if (tune.has_early_stop() || tune.has_trial_time()) {
    return bad_setting(tune.has_early_stop() ? "tune.early_stop" : "tune.trial_time",
                       "would stop a trial short of its `budget`; leave one of the two out");
  }
  if (experiment.job().has_checkpoint_dir()) {
    return bad_setting(
        "job.checkpoint_dir",
        "with a `budget`, a trial resumes from {{output_dir}}; save there, and leave this key out");
  }
  if (is_searched(tune, experiment.has_train() ? "train.generations" : budget.name()) ||
      budget.name() == "repeat") {
    return bad_setting(key, "{} has a value already", quote(budget.name()));
  }
  if (!experiment.has_train()) {
    return uses_placeholder(experiment, budget.name())
               ? Result<>()
               : bad_setting(key,
                             "the command does not use its budget; write {{{}}} in it or in `env`",
                             budget.name());
  }
  if (!is_one_of(budget.name(), {"generations", "train.generations"})) {
    return bad_setting(key, "around `train`, the budget is `generations`");
  }
  const auto is_whole = [](double number) { return number == std::floor(number); };
  return std::ranges::all_of(std::array{budget.min(), budget.step(), budget.max()}, is_whole)
             ? Result<>()
             : bad_setting("tune.budget", "generations are whole numbers");
}

}  // namespace

Result<std::uint64_t> complete_budget(pb::RunSpec& spec, const Registry& registry) {
  const pb::Experiment& experiment = spec.experiment();
  pb::Tune& tune = *spec.mutable_experiment()->mutable_tune();
  if (tune.has_repeats()) {
    TRY(check_repeats(experiment));
  }
  if (!tune.has_budget()) {
    if (tune.has_scheduler()) {
      return bad_setting("tune.budget",
                         "missing; a scheduler needs one, such as {{name: epochs, max: 27}}");
    }
    return 0;
  }
  TRY(check_budget(experiment));
  if (!tune.has_scheduler()) {
    tune.mutable_scheduler()->set_type("halving");
  }
  return TRY(registry.make<BudgetScheduler>(tune.scheduler()))->complete(tune);
}

}  // namespace troupe
