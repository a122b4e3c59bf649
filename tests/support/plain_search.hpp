#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "actors/job/scoring.hpp"
#include "actors/tuner/study.hpp"
#include "tests/support/support.hpp"

namespace troupe::testing {

struct PlainSearch {
  std::vector<pb::Trial> trials;
  /// Of a search with `run_best`.
  pb::Trial winner;
};

/// Drives a Study with no actors. A trial for which `values_of` gives nothing fails. With
/// `forgetful`, a new Study is asked each time, as after a restart.
inline PlainSearch search_plainly(
    const pb::RunSpec& spec, const std::function<std::vector<double>(const pb::Trial&)>& values_of,
    std::size_t parallel = 1, bool forgetful = false) {
  const pb::Tune& tune = spec.experiment().tune();
  Study study = must(Study::of(spec, parts()));
  std::vector<pb::Trial> trials;
  std::deque<std::size_t> running;
  for (pb::TunerQuestion question;;) {
    if (forgetful) {
      study = must(Study::of(spec, parts()));
      question.mutable_trials()->Assign(trials.begin(), trials.end());
    }
    question.set_wants_trial(running.size() < parallel);
    const pb::TunerAdvice advice = study.advise(std::exchange(question, {}));
    if (advice.concluded()) {
      return {trials, advice.winner()};
    }
    for (const pb::Trial& trial : advice.trials()) {
      trials.resize(std::max(trials.size(), trial.id() + 1));
      trials[running.emplace_back(trial.id())] = trial;
    }
    if (running.size() < parallel && !advice.exhausted()) {
      continue;
    }
    pb::Trial& trial = trials.at(running.at(0));
    running.pop_front();
    const std::vector<double> values = values_of(trial);
    trial.mutable_values()->Assign(values.begin(), values.end());
    if (tune.has_budget() && !values.empty()) {
      trial.add_readings();
      finish_stage(trial, tune, trial.attempt() + 1, 0);
    }
    const bool paused = trial.budget() < tune.budget().max();
    trial.set_status(values.empty() ? pb::Run::FAILED
                     : paused       ? pb::Run::STOPPED
                                    : pb::Run::SUCCEEDED);
    *question.add_trials() = trial;
  }
}

}  // namespace troupe::testing
