#include "actors/store/resumption.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <span>

#include "actors/base/files.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/settings.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/experiment/trial_rows.hpp"
#include "actors/store/input_changes.hpp"
#include "messages/tuning.pb.h"

namespace troupe {
namespace {

/// Whether this setting is a budget that now lets the run go on for longer.
bool raised(const std::string& key, const pb::RunSpec& before, const pb::RunSpec& after) {
  if (key == "tune.trials") {
    const pb::Tune& now = after.experiment().tune();
    const pb::Tune& was = before.experiment().tune();
    return was.has_trials() ? !now.has_trials() || now.trials() > was.trials()
                            : after.trial_count() > before.trial_count();
  }
  if (key == "tune.time") {
    const pb::Tune& now = after.experiment().tune();
    const pb::Tune& was = before.experiment().tune();
    return was.has_time() && (!now.has_time() || now.time() > was.time());
  }
  if (key == "tune.budget.max") {
    const pb::Tune& was = before.experiment().tune();
    return was.has_budget() && after.experiment().tune().budget().max() > was.budget().max();
  }
  if (after.experiment().has_tune()) {
    return false;
  }
  const pb::Train& was = before.experiment().train();
  const pb::Train& now = after.experiment().train();
  if (key == "train.stop.time") {
    return was.stop().has_time() &&
           (!now.stop().has_time() || now.stop().time() > was.stop().time());
  }
  if (key == "train.stop.steps") {
    return was.stop().has_steps() &&
           (!now.stop().has_steps() || now.stop().steps() > was.stop().steps());
  }
  return key == "train.generations" && now.generations() > was.generations();
}

/// Trials are known by their numbers.
bool same_trials(const pb::RunSpec& before, const pb::RunSpec& after) {
  const auto points = [](const pb::RunSpec& spec) {
    pb::Tune tune;
    *tune.mutable_space() = spec.experiment().tune().space();
    // Whether a range was written in floats decides only how its numbers are spelled.
    for (pb::Dimension& dimension : *tune.mutable_space()) {
      dimension.set_type(dimension.type());
    }
    *tune.mutable_points() = spec.experiment().tune().points();
    if (traits_of(spec).tunes_layouts()) {
      tune.mutable_searcher();
    }
    return std::pair(tune.SerializeAsString(), is_search(spec));
  };
  return points(before) == points(after);
}

/// A hybrid search's `run_cmd`: what it adds for trials, and what for the winner alone.
std::pair<nlohmann::json, nlohmann::json> recipes_of(const pb::RunSpec& spec) {
  const pb::Tune& tune = spec.experiment().tune();
  pb::HybridParams params;
  if (!traits_of(spec).tunes_layouts() || !params.ParseFromString(tune.searcher().params())) {
    return {};
  }
  auto for_trials = nlohmann::json::parse(params.run_cmd(), nullptr, false);
  if (!for_trials.is_object()) {
    return {};
  }
  nlohmann::json for_winner = for_trials["run_best_stage"];
  for_trials.erase("run_best_stage");
  return {for_trials, for_winner};
}

std::string describe_change(const std::string& key, const std::string& was,
                            const std::string& now) {
  // These may hold secrets, and a standing coordinator cannot read a plugin's params.
  if (key == "setup" || key.starts_with("env.") || key.find(".env.") != std::string::npos ||
      key.ends_with(".params")) {
    return key + " changed";
  }
  // There may be thousands, so name the first that differs.
  if (key == "tune.points" && was.starts_with('[') && now.starts_with('[')) {
    const auto old_points = nlohmann::json::parse(was);
    const auto new_points = nlohmann::json::parse(now);
    const auto [first, second] =
        std::mismatch(old_points.begin(), old_points.end(), new_points.begin(), new_points.end());
    return fmt::format("tune.points[{}] was {} and is now {}", first - old_points.begin(),
                       first == old_points.end() ? "unset" : first->dump(),
                       second == new_points.end() ? "unset" : second->dump());
  }
  return fmt::format("{} was {} and is now {}", key, was, now);
}

/// A program's own loop decides for itself how many trials to run, and may have had no job at all.
bool is_left_to_a_loop(const std::string& key, const pb::RunSpec& before,
                       const pb::RunSpec& after) {
  const bool had_no_job = before.own_loop() && !before.experiment().job().has_command();
  return ((before.own_loop() || after.own_loop()) &&
          (key == "tune.trials" || key == "tune.time")) ||
         (had_no_job && !key.starts_with("tune.") && key != "seed");
}

/// The key of each setting that has changed, with a description of the change.
std::map<std::string, std::string> changed_settings(const pb::RunSpec& before,
                                                    const pb::RunSpec& after,
                                                    const Registry& registry) {
  pb::RunSpec began = before;
  keep_defaults(before, began);
  const Settings was = list_settings(began.experiment(), registry);
  pb::RunSpec continued = after;
  keep_defaults(before, continued);
  const Settings now = list_settings(continued.experiment(), registry);
  Settings either = was;
  either.insert(now.begin(), now.end());
  const auto value = [](const Settings& settings, const std::string& key) {
    return settings.contains(key) ? settings.at(key) : "unset";
  };

  std::map<std::string, std::string> changes;
  for (const auto& [key, unused] : either) {
    if (value(was, key) == value(now, key) || key.starts_with("pool.") || key == "priority" ||
        key == "preemptible" || key == "after" || key == "tune.parallel" ||
        key == "tune.run_best" || key == "env.TROUPE_TRIAL_EXPERIMENT" ||
        raised(key, before, after) || is_left_to_a_loop(key, before, after) || key == "metrics" ||
        (key == "tune.searcher.params.run_cmd" &&
         recipes_of(before).first == recipes_of(after).first)) {
      continue;
    }
    changes[key] = describe_change(key, value(was, key), value(now, key));
  }
  if (!same_trials(before, after) && changes.empty()) {
    changes["tune.space"] = "the order of tune.space changed";
  }
  return changes;
}

/// Those that `inputs` names.
std::vector<std::string> changed_runs(const pb::RunSpec& before, const pb::RunSpec& after) {
  std::vector<std::string> changes;
  for (const pb::PinnedInput& input : after.pinned_inputs()) {
    const auto old =
        std::ranges::find(before.pinned_inputs(), input.name(), &pb::PinnedInput::name);
    if (old != before.pinned_inputs().end() && old->run() != input.run()) {
      changes.push_back(
          fmt::format("the input {} was {} and is now {}", input.name(), old->run(), input.run()));
    } else if (old != before.pinned_inputs().end() && old->submitted() != input.submitted()) {
      changes.push_back(
          fmt::format("the input {} has changed, as {} has run again", input.name(), input.run()));
    }
  }
  return changes;
}

std::vector<std::string> changed_files(const pb::Run& run, const pb::RunSpec& after) {
  const pb::RunSpec& before = run.spec();
  std::vector<std::string> changes;
  if (after.inputs().uses_folder() && before.folder() != after.folder()) {
    changes.push_back(fmt::format("the experiment's folder was {} and is now {}", before.folder(),
                                  after.folder()));
  }
  std::set<Path> named;
  if (before.has_inputs() && after.has_inputs()) {
    for (InputChange& change : changed_inputs(run, after.inputs())) {
      named.insert(change.path);
      changes.push_back(std::move(change.text));
    }
  } else if (after.inputs().has_plain_tree() && before.has_tree() &&
             before.tree().SerializeAsString() != after.inputs().plain_tree().SerializeAsString()) {
    // A run without inputs was stored by release 0.1.0, which had one hash for all of `files`.
    changes.emplace_back("some of `files` changed");
  }
  for (const pb::FileDigest& file : after.files()) {
    for (const pb::FileDigest& old : before.files()) {
      if (old.path() == file.path() && old.sha256() != file.sha256() &&
          !named.contains(Path(file.path()).lexically_normal())) {
        changes.push_back(fmt::format("the file {} changed", file.path()));
      }
    }
  }
  if (!before.function_hash().empty() && before.function_hash() != after.function_hash()) {
    changes.emplace_back("the function changed, or something that it refers to");
  }
  std::ranges::move(changed_runs(before, after), std::back_inserter(changes));
  if (before.corpus_sha256() != after.corpus_sha256()) {
    changes.emplace_back("the items of the corpus changed");
  }
  return changes;
}

/// A job of one process that began with torchrun's variables goes on with them. Release 0.1.0,
/// which stored no inputs, gave them to every job.
bool keep_ranks(const pb::RunSpec& before, pb::RunSpec& after) {
  const pb::Job& was = before.experiment().job();
  const pb::Job& job = after.experiment().job();
  const bool had_them = before.keeps_ranks() || (!was.has_framework() && !before.has_inputs());
  const bool is_alone = job.has_command() && job.procs_per_node() == 1 && !after.has_launch() &&
                        std::max(job.nodes().min(), job.nodes().max()) == 1;
  if (!had_them || !is_alone || job.has_framework()) {
    return false;
  }
  after.mutable_experiment()->mutable_job()->mutable_framework()->set_type("pytorch");
  after.set_keeps_ranks(true);
  return true;
}

/// Why --accept-changes cannot carry on, or "" if it can.
std::string obstacle_to_resuming(const pb::RunSpec& before, const pb::RunSpec& after) {
  if (before.dimension() != after.dimension()) {
    return fmt::format("The number of parameters was {} and is now {}", before.dimension(),
                       after.dimension());
  }
  if (before.experiment().actor().type() != after.experiment().actor().type()) {
    return "A driver cannot take up another's saved state";
  }
  return same_trials(before, after) || (can_change_space(before) && can_change_space(after))
             ? ""
             : "Its trials were numbered for the earlier space";
}

}  // namespace

std::string series_of(const pb::RunSpec& spec) {
  return is_embedded(spec) ? spec.experiment().name()
                           : fmt::format("{}/{}", spec.user(), spec.experiment().name());
}

std::string series_of(const std::string& run_id) {
  // A user's name may hold an @ too, but a run's may not.
  const std::size_t version = run_id.find('@', run_id.rfind('/') + 1);
  return run_id.substr(0, version);
}

bool keep_defaults(const pb::RunSpec& before, pb::RunSpec& after) {
  bool differs = keep_ranks(before, after);
  const auto& stored = before.experiment().tune().metric();
  for (int i = 0; i < after.experiment().tune().metric_size(); ++i) {
    pb::Metric& metric = *after.mutable_experiment()->mutable_tune()->mutable_metric(i);
    const auto earlier = std::ranges::find(stored, metric.name(), &pb::Metric::name);
    if (earlier != stored.end() && std::ranges::count(after.implied_goals(), metric.name()) > 0) {
      differs |= metric.goal() != earlier->goal();
      metric.set_goal(earlier->goal());
    }
  }
  return differs;
}

std::vector<std::string> list_changes(const pb::Run& run, const pb::RunSpec& after,
                                      const Registry& registry) {
  std::vector<std::string> changes;
  for (auto& [key, text] : changed_settings(run.spec(), after, registry)) {
    changes.push_back(std::move(text));
  }
  std::ranges::move(changed_files(run, after), std::back_inserter(changes));
  return changes;
}

bool can_change_space(const pb::RunSpec& spec) {
  return is_search(spec) && !traits_of(spec).tunes_layouts();
}

bool changes_trials(const pb::RunSpec& before, const pb::RunSpec& after) {
  return !same_trials(before, after) ||
         !std::ranges::equal(before.experiment().tune().constraints(),
                             after.experiment().tune().constraints());
}

bool changes_search(const pb::RunSpec& before, const pb::RunSpec& after, const Registry& registry) {
  return std::ranges::any_of(changed_settings(before, after, registry),
                             [](const auto& change) { return change.first.starts_with("tune."); });
}

std::string changes_as_text(const std::vector<std::string>& changes) {
  constexpr std::size_t most = 20;
  const auto shown = std::span(changes).first(std::min(most, changes.size()));
  return fmt::format(
      "  {}{}", fmt::join(shown, "\n  "),
      changes.size() > most ? fmt::format("\n  and {} more", changes.size() - most) : "");
}

bool asks_for_more(const pb::RunSpec& before, const pb::RunSpec& after) {
  return raises_budget(before, after) || changes_best(before, after);
}

bool raises_budget(const pb::RunSpec& before, const pb::RunSpec& after) {
  return raised("train.generations", before, after) || raised("train.stop.time", before, after) ||
         raised("train.stop.steps", before, after) || raised("tune.trials", before, after) ||
         raised("tune.time", before, after) || raised("tune.budget.max", before, after);
}

bool changes_best(const pb::RunSpec& before, const pb::RunSpec& after) {
  return after.has_best() &&
         (before.experiment().tune().run_best() != after.experiment().tune().run_best() ||
          recipes_of(before).second != recipes_of(after).second);
}

Result<> check_comparable(const pb::Run& latest, const pb::RunSpec& after) {
  const auto measure = [](const pb::RunSpec& spec) {
    pb::Tune tune;
    for (const pb::Metric& metric : spec.experiment().tune().metric()) {
      (*tune.add_metric() = metric).clear_goal();
    }
    const pb::Tune& whole = spec.experiment().tune();
    return std::tuple(tune.SerializeAsString(), recipes_of(spec).first, whole.repeats(),
                      whole.budget().name(), whole.scheduler().type());
  };
  if (measure(latest.spec()) == measure(after)) {
    return {};
  }
  return bad_input(
      "{} has trials that were measured by another tune.metric, repeats, budget, scheduler or "
      "run_cmd, so "
      "--accept-changes cannot carry on. Use --fresh to start over.",
      latest.id());
}

bool is_done_already(const pb::Run& latest, const pb::Submit& submit, const Registry& registry) {
  return submit.unless_done() && submit.rejoin().empty() && latest.status() == pb::Run::SUCCEEDED &&
         submit.on_change() != pb::Submit::FRESH && !asks_for_more(latest.spec(), submit.spec()) &&
         (!submit.retry_failed() || trials_with(latest.job(), pb::Run::FAILED) == 0) &&
         list_changes(latest, submit.spec(), registry).empty();
}

bool needs_new_version(const pb::Run& latest, const pb::Submit& submit, const Registry& registry) {
  if (submit.on_change() == pb::Submit::FRESH ||
      latest.spec().experiment().has_job() != submit.spec().experiment().has_job()) {
    return true;
  }
  // What a finished run has made is of its old inputs, whatever else the user accepts.
  if (latest.status() == pb::Run::SUCCEEDED &&
      !changed_runs(latest.spec(), submit.spec()).empty()) {
    return true;
  }
  if (submit.continues() || submit.retry_failed() || latest.spec().own_loop() ||
      (submit.on_change() == pb::Submit::ACCEPT && can_change_space(latest.spec()) &&
       can_change_space(submit.spec()) && !list_changes(latest, submit.spec(), registry).empty())) {
    return false;
  }
  // With --accept-changes, the user vouches that the files which changed make no difference.
  const bool extends =
      asks_for_more(latest.spec(), submit.spec()) &&
      changed_settings(latest.spec(), submit.spec(), registry).empty() &&
      (submit.on_change() == pb::Submit::ACCEPT || changed_files(latest, submit.spec()).empty());
  return latest.status() == pb::Run::SUCCEEDED && !extends;
}

Result<> check_resumable(const pb::Run& latest, const pb::Submit& submit,
                         const Registry& registry) {
  const std::vector<std::string> changes = list_changes(latest, submit.spec(), registry);
  const std::string pending_reason = obstacle_to_resuming(latest.spec(), submit.spec());
  if (pending_reason.empty() && (changes.empty() || submit.on_change() == pb::Submit::ACCEPT)) {
    return {};
  }
  return bad_input(
      "{} has made progress, and since then:\n{}\n{}", latest.id(), changes_as_text(changes),
      pending_reason.empty()
          ? "Use --fresh to start over, or --accept-changes to carry on with these."
          : pending_reason + ", so --accept-changes cannot carry on. Use --fresh to start over.");
}

}  // namespace troupe
