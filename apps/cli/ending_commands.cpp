// The commands that end or delete runs, of which each may be given several: cancel and rm.

#include <fnmatch.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <set>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/store/run_folders.hpp"
#include "apps/cli/commands.hpp"
#include "apps/cli/records.hpp"
#include "apps/reports/run_report.hpp"

namespace troupe {
namespace {

bool is_pattern(const std::string& word) { return word.find_first_of("*?[") != std::string::npos; }

/// Whether the command names exactly one run, and so prints that run's own form of JSON.
bool names_one_run(const RecordOptions& options) {
  return options.runs.size() == 1 && !is_pattern(options.runs[0]) && !options.older_than;
}

/// Other users' runs match only a word that has a user's part.
bool word_matches(const std::string& word, const pb::Run& run) {
  const std::string& user = run.spec().user();
  const bool has_user = contains(word, '/');
  if (!has_user && !user.empty() && user != user_name()) {
    return false;
  }
  const std::string id = run.id().substr(has_user || user.empty() ? 0 : user.size() + 1);
  return ::fnmatch(word.c_str(), id.c_str(), 0) == 0 ||
         ::fnmatch(word.c_str(), id.substr(0, id.rfind('@')).c_str(), 0) == 0;
}

/// Looks for patterns where `troupe status` would, and for names where the first one is.
Result<> open_for_words(Records& records, RecordOptions options, Records::Use use) {
  if (!options.older_than && std::ranges::none_of(options.runs, is_pattern)) {
    options.run = options.runs.front();
  }
  return records.open(options, use);
}

/// The runs that the words mean. A pattern leaves out those that `eligible` turns down, and so does
/// a name with --older-than. Fails before anything is done if a word means no run at all.
Result<std::vector<pb::Run>> choose_runs(Records& records, const RecordOptions& options,
                                         const std::function<bool(const pb::Run&)>& eligible) {
  std::optional<std::vector<pb::Run>> all;
  std::vector<pb::Run> chosen;
  std::set<std::string> folders;
  const auto choose = [&](const pb::Run& run) {
    if (folders.insert(run.folder()).second) {
      chosen.push_back(run);
    }
  };
  for (const std::string& word :
       options.runs.empty() ? std::vector<std::string>{"*"} : options.runs) {
    // A run's own name may look like a pattern.
    if (const Result<pb::Run> named = records->find(word);
        !options.older_than && (named || !is_pattern(word))) {
      choose(TRY(named));
      continue;
    }
    if (!all) {
      all = TRY(records->list());
    }
    bool matched = options.older_than.has_value();
    for (const pb::Run& run : *all) {
      if (word_matches(word, run)) {
        matched = true;
        eligible(run) ? choose(run) : void();
      }
    }
    if (!matched) {
      return bad_input("no run matches {}; `troupe status` lists them", quote(word));
    }
  }
  return chosen;
}

/// A run that was killed has no time of ending.
double last_active(const pb::Run& run) {
  return run.ended() > 0 ? run.ended() : std::max(run.submitted(), last_sign_of_life(run.folder()));
}

/// Prints the outcome for several runs, of which some may have been refused.
int report_several(Console& console, Json json, const std::string& text,
                   const std::vector<std::string>& errors) {
  json["errors"] = errors;
  console.print_result(json, text);
  for (const std::string& error : errors) {
    console.say("error: " + error);
  }
  return errors.empty() ? 0 : 1;
}

Result<int> cancel_one(Process& process, Records& records, const std::string& name) {
  Result<pb::Run> found = records->find(name);
  // If it is not running, this says which are.
  pb::Run run = TRY(found && is_active(*found) ? std::move(found) : records->cancel(name));
  if (const std::optional<Signal> signal = TRY(records.cancel(run))) {
    print_run(process.console(), run, {}, "");
    return exit_status_for(*signal);
  }
  const Trials trials = TRY(records->load(run));
  print_run(process.console(), run, trials, run_as_text(run, trials, 0));
  return 0;
}

Result<int> cancel_trial(Process& process, Records& records, const std::string& name,
                         std::uint64_t trial) {
  const pb::Run run = TRY(records->find(name));
  if (!is_active(run)) {
    return bad_input("{} is not running", run.id());
  }
  TRY(records.cancel_trial(run, trial));
  process.console().print_result(
      {{"id", run.id()}, {"cancelled", trial}},
      fmt::format("Trial {} of {} is cancelled; the others go on.\n", trial, run.id()));
  return 0;
}

}  // namespace

Result<int> cancel_runs(Process& process, const EndpointOptions& endpoint,
                        const RecordOptions& options) {
  Records records(process, endpoint);
  TRY(open_for_words(records, options, Records::Use::active_run));
  if (options.trial) {
    return names_one_run(options) ? cancel_trial(process, records, options.runs[0], *options.trial)
                                  : bad_input("with --trial, name one run");
  }
  if (names_one_run(options)) {
    return cancel_one(process, records, options.runs[0]);
  }
  std::vector<pb::Run> runs = TRY(choose_runs(records, options, is_active));
  // All use their grace at once, and none that is queued gets the place of another.
  std::ranges::stable_sort(runs, {}, &pb::Run::status);
  for (const pb::Run& run : runs) {
    is_active(run) ? records->begin_to_cancel(run) : void();
  }
  std::string text = runs.empty() ? "None of those runs is going on.\n" : "";
  std::vector<std::string> errors;
  std::optional<Signal> signal;
  for (auto run = runs.begin(); run != runs.end() && !signal; ++run) {
    const auto outcome =
        is_active(*run) ? records.cancel(*run) : bad_input("{} is not running", run->id());
    if (!outcome) {
      errors.push_back(outcome.error().message);
    } else if (signal = *outcome; !signal) {
      text += fmt::format("{} {}\n", run->id(), lower_case(pb::Run::Status_Name(run->status())));
    }
  }
  const int status = report_several(process.console(), runs_as_json(runs), text, errors);
  return signal ? exit_status_for(*signal) : status;
}

Result<int> remove_runs(Process& process, const EndpointOptions& endpoint,
                        const RecordOptions& options) {
  const double age = options.older_than ? parse_seconds(*options.older_than).value_or(-1) : 0;
  // A number alone would be taken for seconds, where days were most likely meant.
  if (!std::isfinite(age) || age < 0 || parse_number(options.older_than.value_or(""))) {
    return bad_input("--older-than must be a time with its unit, such as 30d or 12h, not {}",
                     quote(options.older_than.value_or("")));
  }
  if (options.runs.empty() && !options.older_than) {
    return bad_input("name a run or a pattern, or give --older-than; see `troupe rm --help`");
  }
  Records records(process, endpoint);
  TRY(open_for_words(records, options, Records::Use::any_run));
  const std::vector<pb::Run> runs = TRY(choose_runs(records, options, [&](const pb::Run& run) {
    return !is_active(run) && (!options.older_than || wall_time() - last_active(run) >= age);
  }));
  std::vector<std::string> removed;
  std::vector<std::string> errors;
  std::string text = runs.empty() ? fmt::format("Nothing is removed: no such run has ended{}.\n",
                                                options.older_than ? " that long ago" : "")
                                  : "";
  for (auto run = runs.begin(); run != runs.end() && !process.signal(); ++run) {
    if (const Result<> gone = records->remove(*run)) {
      text += fmt::format("Removed {}, with its folder.\n", removed.emplace_back(run->id()));
    } else if (names_one_run(options)) {
      return Failure(gone.error());
    } else {
      errors.push_back(fmt::format("{} stays: {}", run->id(), gone.error().message));
    }
  }
  // Should this fail, the next tidying frees them.
  std::ignore = removed.empty() ? Result<>() : records->tidy();
  if (names_one_run(options) && !removed.empty()) {
    process.console().print_result({{"removed", removed[0]}}, text);
    return 0;
  }
  const int status = report_several(process.console(), {{"removed", removed}}, text, errors);
  const std::optional<Signal> signal = process.signal();
  return signal ? exit_status_for(*signal) : status;
}

}  // namespace troupe
