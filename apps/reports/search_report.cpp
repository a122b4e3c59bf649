#include "apps/reports/search_report.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <map>
#include <utility>

#include "actors/base/csv.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/command.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/experiment/trial_rows.hpp"
#include "actors/job/job_plan.hpp"
#include "actors/tuner/proposer.hpp"
#include "actors/tuner/ranking.hpp"
#include "apps/reports/table.hpp"

namespace troupe {
namespace {

std::string trial_status(const pb::Trial& trial) {
  return lower_case(pb::Run::Status_Name(trial.status()));
}

/// Shorter than it was written, if that was a long fraction.
std::string brief(const pb::Value& value) {
  const auto number = parse_number(value.json());
  const bool long_fraction = number && value.text().size() > 8 && *number != std::floor(*number);
  return long_fraction ? fmt::format("{:.4g}", *number) : shell_word(value.text());
}

/// In the order of their first appearance.
std::vector<std::string> names_in(const pb::Run& run, std::span<const pb::Trial> trials) {
  std::vector<std::string> names;
  for (const pb::Dimension& dimension : run.spec().experiment().tune().space()) {
    names.push_back(dimension.name());
  }
  if (names.empty() && !trials.empty()) {
    const pb::Trial first = unpacked(trials.front());
    for (const pb::Value& value : first.point().values()) {
      names.push_back(value.name());
    }
  }
  return names;
}

const pb::Value* value_called(const pb::Trial& trial, const std::string& name) {
  const auto found = std::ranges::find(trial.point().values(), name, &pb::Value::name);
  return found == trial.point().values().end() || found->json() == "null" ? nullptr : &*found;
}

/// The table leaves out stopped trials, which would hide that the winner has overfitted.
std::string note_on_stopped(const pb::Tune& tune, std::span<const pb::Trial> trials) {
  const std::vector<const pb::Trial*> better = stopped_above_winner(tune, trials);
  if (better.empty()) {
    return "";
  }
  const pb::Trial first = unpacked(*better.front());
  return fmt::format(
      "  Trial {} ({}) was stopped early with a better {} than the winner's: {:.6g}.{}\n"
      "  The winner may have overfitted. To rank trials by their best value, give the metric "
      "`take: best`.\n",
      first.id(), params_as_text(first.point()), tune.metric(0).name(), first.values(0),
      better.size() > 1 ? fmt::format(" So {} {}.", better.size() > 2 ? "were" : "was",
                                      count_of(better.size() - 1, "other trial"))
                        : "");
}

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

}  // namespace

Json params_as_json(const pb::Point& point) {
  Json params = Json::object();
  for (const pb::Value& value : point.values()) {
    params[value.name()] = Json::parse(value.json());
  }
  return params;
}

std::string params_as_text(const pb::Point& point) {
  std::vector<std::string> pairs;
  for (const pb::Value& value : point.values()) {
    if (value.json() != "null") {
      pairs.push_back(fmt::format("{}={}", value.name(), brief(value)));
    }
  }
  return fmt::format("{}", fmt::join(pairs, " "));
}

Json trial_as_json(const pb::Run& run, const pb::Trial& trial) {
  const pb::Tune& tune = run.spec().experiment().tune();
  Json json{{"id", trial.id()},
            {"params", params_as_json(unpacked(trial).point())},
            {"status", trial_status(trial)},
            {"value", trial.values().empty() ? Json() : Json(trial.values(0))},
            {"seconds", trial.seconds()}};
  for (int i = 0; i < std::min(tune.metric_size(), trial.values_size()); ++i) {
    json["values"][tune.metric(i).name()] = trial.values(i);
  }
  if (trial.status() == pb::Run::FAILED) {
    json.update({{"error", trial.error()}, {"out_of_memory", trial.out_of_memory()}});
  }
  return json;
}

Json search_as_json(const pb::Run& run, std::span<const pb::Trial> trials) {
  const pb::Tune& tune = run.spec().experiment().tune();
  const std::vector<const pb::Trial*> ranked = rank_trials(tune, trials);
  Json json{{"best", ranked.empty() ? Json() : trial_as_json(run, *ranked.front())}};

  for (const pb::Metric& metric : tune.metric()) {
    json["metrics"].push_back(
        {{"name", metric.name()}, {"goal", lower_case(pb::Metric::Goal_Name(metric.goal()))}});
  }
  for (const std::string& note : run.job().early_stop_notes()) {
    json["early_stop_notes"].push_back(note);
  }
  for (const pb::Trial* trial : stopped_above_winner(tune, trials)) {
    json["stopped_with_better_value"].push_back(trial->id());
  }
  if (tune.metric_size() > 1) {
    json["pareto"] = Json::array();
    for (const pb::Trial* trial : pareto_front(tune, trials)) {
      json["pareto"].push_back(trial_as_json(run, *trial));
    }
  }
  if (run.job().has_best()) {
    const pb::TrialRecord& best = run.job().best();
    const bool cut_off = run.status() == pb::Run::INTERRUPTED &&
                         (best.status() == pb::Run::QUEUED || best.status() == pb::Run::RUNNING);
    json["run_best"] = {
        {"trial", best.trial().id()},
        {"status", lower_case(pb::Run::Status_Name(cut_off ? run.status() : best.status()))}};
  }
  return json;
}

std::string search_counts(const pb::Run& run) {
  const auto count = [&](pb::Run::Status status) { return trials_with(run.job(), status); };
  const auto ended = count(pb::Run::SUCCEEDED) + count(pb::Run::FAILED) + count(pb::Run::STOPPED);
  const bool bounded = run.spec().trial_count() < max_searched &&
                       run.status() != pb::Run::SUCCEEDED && !run.job().has_best();
  std::string text = bounded ? fmt::format("{}/{} trials ended", ended, run.spec().trial_count())
                             : count_of(ended, "trial");
  const auto add = [&](std::uint64_t number, std::string_view what) {
    text += number > 0 ? fmt::format(", {} {}", number, what) : "";
  };
  add(count(pb::Run::FAILED), "failed");
  add(count(pb::Run::STOPPED), "stopped early");
  add(is_active(run) ? count(pb::Run::RUNNING) : 0, "running");
  if (run.job().has_best() && is_active(run)) {
    text += run.waiting().empty() ? "; the best is running" : "; the best is waiting";
  }
  return text;
}

std::string search_table(const pb::Run& run, std::span<const pb::Trial> trials, std::size_t rows,
                         bool live) {
  const pb::Tune& tune = run.spec().experiment().tune();
  std::vector<const pb::Trial*> shown =
      tune.metric_size() > 1 && !live ? pareto_front(tune, trials) : rank_trials(tune, trials);
  shown.resize(std::min(shown.size(), rows));
  const bool unranked = shown.empty();
  for (const pb::Trial& trial : trials) {
    if (live ? trial.status() == pb::Run::RUNNING && shown.size() < 2 * rows
             : unranked && shown.size() < rows) {
      shown.push_back(&trial);
    }
  }
  std::vector<std::vector<std::string>> table{{"TRIAL", "STATUS"}};
  for (const pb::Metric& metric : tune.metric()) {
    table.front().push_back(metric.name());
  }
  const std::vector<std::string> names = names_in(run, trials);
  table.front().insert(table.front().end(), names.begin(), names.end());
  for (const pb::Trial* trial : shown) {
    auto& row = table.emplace_back(std::vector{std::to_string(trial->id()), trial_status(*trial)});
    for (int i = 0; i < tune.metric_size(); ++i) {
      row.push_back(i < trial->values_size() ? fmt::format("{:.6g}", trial->values(i)) : "");
    }
    const pb::Trial whole = unpacked(*trial);
    for (const std::string& name : names) {
      const pb::Value* value = value_called(whole, name);
      row.push_back(value == nullptr ? "" : brief(*value));
    }
  }
  return shown.empty()
             ? ""
             : indent(format_table(table)) + '\n' + (live ? "" : note_on_stopped(tune, trials));
}

std::string trial_line(const pb::Run& run, const pb::Trial& trial) {
  const pb::Tune& tune = run.spec().experiment().tune();
  std::string text = fmt::format("trial {} {}", trial.id(), trial_status(trial));
  for (int i = 0; i < std::min(tune.metric_size(), trial.values_size()); ++i) {
    text += fmt::format(", {} {:.6g}", tune.metric(i).name(), trial.values(i));
  }
  const std::string why =
      trial.out_of_memory() ? "out of memory" : trial.error().substr(0, trial.error().find('\n'));
  return fmt::format("{} ({}){}", text, params_as_text(unpacked(trial).point()),
                     trial.status() == pb::Run::FAILED ? ": " + why : "");
}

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
    const pb::Command command = extended(group.command(), final.args());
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

std::string trials_as_csv(const pb::Run& run, std::span<const pb::Trial> trials) {
  const pb::Tune& tune = run.spec().experiment().tune();
  const std::vector<std::string> names = names_in(run, trials);
  std::string text = "trial,status";
  for (const pb::Metric& metric : tune.metric()) {
    text += ',' + csv_field(metric.name(), true);
  }
  for (const std::string& name : names) {
    text += ',' + csv_field(name, true);
  }
  text += ",seconds,error\r\n";
  for (const pb::Trial& listed : trials) {
    const pb::Trial trial = unpacked(listed);
    text += fmt::format("{},{}", trial.id(), trial_status(trial));
    for (int i = 0; i < tune.metric_size(); ++i) {
      text += i < trial.values_size() ? fmt::format(",{}", trial.values(i)) : ",";
    }
    for (const std::string& name : names) {
      const pb::Value* value = value_called(trial, name);
      const bool number = value != nullptr && parse_number(value->json());
      text += ',' +
              (value == nullptr ? "" : csv_field(number ? value->json() : value->text(), !number));
    }
    text += fmt::format(",{:.3f},{}\r\n", trial.seconds(), csv_field(trial.error(), true));
  }
  // Without the mark, Excel reads other than ASCII in the machine's own code page.
  const bool ascii = std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
  return ascii ? text : std::string(byte_order_mark) + text;
}

}  // namespace troupe
