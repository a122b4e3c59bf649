// `troupe trial`: what each trial of a search around `train` runs.

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "actors/base/machine.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/submission/submission.hpp"
#include "actors/experiment/sweep.hpp"
#include "apps/cli/run_follower.hpp"

namespace troupe {
namespace {

/// A line that the trial's node reads its metrics from.
std::string figures_of(const pb::Run& run) {
  const pb::TrainTotals& totals = run.train().totals();
  Json figures{{"generations", totals.generations()}};
  if (totals.has_reward()) {
    figures["reward"] = totals.reward();
  }
  if (totals.validation().has_reward()) {
    figures["validation"] = totals.validation().reward();
  }
  if (totals.best().has_reward()) {
    figures["best"] = totals.best().reward();
  }
  for (const pb::Figure& figure : run.train().report()) {
    figures[figure.name()] = figure.value();
  }
  return figures.dump() + '\n';
}

}  // namespace

Result<int> run_trial(Process& process, const RunOptions& options) {
  const std::optional<std::string> text = environment_variable(trial_variable);
  if (!text) {
    return bad_input("this command is for Troupe's own use");
  }
  Submission submission = TRY(read_submission({.file = "train",
                                               .overrides = options.overrides,
                                               .content = TRY(yaml::parse(*text, "the trial"))},
                                              process.registry()));
  submission.request.set_on_change(pb::Submit::ACCEPT);
  Host& host = *TRY(process.start_host());
  std::string last;
  return follow_run(
      process, host, {}, options, submission,
      {.reach =
           [&] { return embed_coordinator(process, host, {}, options, submission.request.spec()); },
       .on_progress =
           [&last](const pb::Run& run) {
             if (has_learnt(run.train().totals()) && std::exchange(last, figures_of(run)) != last) {
               write_all(STDOUT_FILENO, last);
             }
           },
       .quiet = true});
}

}  // namespace troupe
