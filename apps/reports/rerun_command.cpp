#include "apps/reports/rerun_command.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <map>
#include <utility>

#include "actors/base/text.hpp"
#include "actors/experiment/command.hpp"
#include "actors/experiment/trial_rows.hpp"
#include "actors/job/job_plan.hpp"
#include "actors/tuner/proposer.hpp"
#include "apps/reports/search_report.hpp"

namespace troupe {
namespace {

bool is_shell_name(const std::string& name) {
  return name.find_first_of("0123456789") != 0 && std::ranges::all_of(name, [](unsigned char c) {
           return std::isalnum(c) != 0 || c == '_';
         });
}

/// The search's own `troupe run`, with the trial's values in place of `tune`.
std::string training_command(const pb::RunSpec& spec, const pb::Trial& trial, bool from_elsewhere) {
  Path file = spec.file();
  if (!file.string().starts_with("/dev/") && (from_elsewhere || path_exists(file.filename()))) {
    file = Path(from_elsewhere ? spec.folder() : "") / file.filename();
  }
  std::vector<std::string> words{"troupe", "run", file};
  std::string pipe;
  if (const auto& hidden = spec.overrides().from_file(); !hidden.empty()) {
    // printf is built into the shell, so they appear in no process's arguments.
    pipe = fmt::format("printf %s {} | ",
                       shell_word(Json(std::vector(hidden.begin(), hidden.end())).dump()));
    words.emplace_back("--set-from=/dev/stdin");
  }
  for (const std::string& assignment : spec.overrides().typed()) {
    if (!assignment.starts_with("tune.") && !assignment.starts_with("tune=")) {
      words.push_back("--set=" + assignment);
    }
  }
  words.insert(words.end(),
               {"--set=tune=null", fmt::format("--set=name={}-best", spec.experiment().name())});
  words.insert(words.end(), trial.args().begin(), trial.args().end());
  return pipe + shell_line(words);
}

/// A shell line that runs `command` after `setup`, with these variables. The shell itself sets
/// them, so that they appear in no process's arguments.
std::string in_environment(const std::map<std::string, std::string>& variables,
                           const std::string& setup, const std::vector<std::string>& argv) {
  std::string assignments;
  std::vector<std::string> words;
  for (const auto& [name, value] : variables) {
    if (is_shell_name(name)) {
      assignments += fmt::format("{}={} ", name, shell_word(value));
    } else {
      // No shell can set this one.
      words.insert(words.end(), {"env", "--", fmt::format("{}={}", name, value)});
    }
  }
  words.insert(words.end(), argv.begin(), argv.end());
  if (trim(setup).empty()) {
    return assignments + shell_line(words);
  }
  // `setup` is written for bash, whichever shell the user has.
  return fmt::format(
      R"({}SETUP={} bash -c 'eval "unset SETUP; $SETUP"')", assignments,
      shell_word(fmt::format("set -e; {}\nexec {}", trim(setup), shell_line(words))));
}

/// For a job that calls a function: the same call, by the package's own command.
pb::Command function_command(const pb::Job& job, const pb::Trial& trial, const pb::Tune& tune,
                             const Placeholders& folders) {
  pb::Command command;
  const auto& words = job.command().argv();
  for (const std::string& word : {std::string("troupe"), std::string("python")}) {
    command.add_argv(word);
  }
  command.mutable_argv()->Add(words.begin() + 1, words.end());
  Json values = params_as_json(trial.point());
  values.update(params_as_json(trial.derived()));
  Json call{{"values", values}, {"paths", folders}};
  for (const pb::Value& value : conditional_names(tune)) {
    call["absent"].push_back(value.name());
  }
  command.add_argv(json_text(call));
  return command;
}

}  // namespace

std::string command_for_trial(const pb::Run& run, const pb::Trial& trial,
                              const Registry& registry) {
  const pb::Experiment& experiment = run.spec().experiment();
  pb::Trial final = unpacked(trial);
  if (const auto proposer = make_proposer(run.spec(), registry)) {
    (*proposer)->complete(final, true);
  }
  // A folder that is not there has been moved, or is another machine's.
  std::error_code missing;
  const bool moves = !std::filesystem::equivalent(run.spec().folder(), ".", missing) &&
                     path_exists(run.spec().folder());
  if (experiment.has_train()) {
    return training_command(run.spec(), final, moves);
  }
  final.mutable_args()->MergeFrom(run.spec().best_args());
  Placeholders values{{"output_dir", "output"}};
  for (const pb::PinnedInput& input : run.spec().pinned_inputs()) {
    values[input.name()] = Path(input.folder()) / (input.trains() ? "" : "output");
  }
  const Placeholders folders = values;
  if (!run.spec().function_file().empty() ||
      (!experiment.job().has_command() && experiment.job().groups().empty())) {
    // Its function was never in a file that a command could name.
    return "# " + json_text(params_as_json(final.point()));
  }
  WordLists lists;
  add_values(final, conditional_names(experiment.tune()), values, lists);
  std::vector<std::string> lines;
  for (const pb::FileEdit& edit : final.edits()) {
    lines.push_back(fmt::format("# in {}, set {} to {}", edit.file(), edit.key(), edit.json()));
  }
  for (const pb::Group& group : groups_of(experiment.job())) {
    std::map<std::string, std::string> variables(group.env().begin(), group.env().end());
    variables.insert(experiment.env().begin(), experiment.env().end());
    for (const auto& [name, text] : std::exchange(variables, {})) {
      if (const auto value = fill_in_variable(name, text, values, lists)) {
        variables[name] = *value;
      }
    }
    const pb::Command command =
        extended(experiment.job().has_function()
                     ? function_command(experiment.job(), final, experiment.tune(), folders)
                     : group.command(),
                 final.args());
    const std::vector<std::string> argv = argv_of(command, values, lists);
    const bool bare = command.has_shell() && argv.size() == 3 && variables.empty() &&
                      trim(experiment.setup()).empty() && !moves;
    const std::string line =
        bare ? argv.back() : in_environment(variables, experiment.setup(), argv);
    lines.push_back(moves ? fmt::format("(cd {} && {})", shell_word(run.spec().folder()), line)
                          : line);
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

}  // namespace troupe
