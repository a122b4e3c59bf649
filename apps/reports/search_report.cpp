#include "apps/reports/search_report.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <map>
#include <utility>

#include <cmath>
#include <ranges>
#include <set>
#include "actors/base/csv.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/experiment/trial_rows.hpp"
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

/// The names of all that the trials have recorded.
std::set<std::string> recorded_names(std::span<const pb::Trial> trials) {
  std::set<std::string> names;
  for (const pb::Trial& trial : trials) {
    for (const auto& [name, value] : trial.recorded()) {
      names.insert(name);
    }
  }
  return names;
}

/// A budget in whole numbers stays one.
Json budget_as_json(double budget) { return Json::parse(number_called("", budget).json()); }

std::string value_as_text(const pb::Trial& trial, int metric) {
  if (metric >= trial.values_size()) {
    return "";
  }
  return fmt::format("{:.6g}", trial.values(metric)) +
         (metric < trial.spread_size() ? fmt::format(" +-{:.2g}", trial.spread(metric)) : "");
}

struct Step {
  pb::Trial trial;
  pb::Stage stage;
};

/// The stages that the trial's state has been through, in it and in the trials that it descends
/// from.
std::vector<Step> schedule_of(const pb::Trial& last, std::span<const pb::Trial> trials) {
  std::vector<Step> steps;
  double until = HUGE_VAL;
  for (const pb::Trial* trial = &last; trial != nullptr;) {
    for (const pb::Stage& stage : std::views::reverse(trial->stages())) {
      if (stage.budget() <= until) {
        steps.push_back({unpacked(*trial), stage});
      }
    }
    until = trial->parent_budget();
    const auto parent = std::ranges::lower_bound(trials, trial->parent(), {}, &pb::Trial::id);
    trial = trial->has_parent() && parent != trials.end() ? &*parent : nullptr;
  }
  std::ranges::reverse(steps);
  return steps;
}

std::string schedule_as_text(const pb::Tune& tune, std::span<const pb::Trial> trials) {
  const std::vector<const pb::Trial*> ranked = rank_trials(tune, trials);
  if (ranked.empty() || !tune.budget().has_step()) {
    return "";
  }
  std::vector<std::vector<std::string>> table{
      {"to " + tune.budget().name(), "TRIAL", tune.metric(0).name(), "PARAMS"}};
  const std::vector<Step> steps = schedule_of(*ranked.front(), trials);
  for (auto step = steps.begin(); step != steps.end(); ++step) {
    // The values change only from one trial to the next.
    if (std::next(step) == steps.end() || std::next(step)->trial.id() != step->trial.id()) {
      table.push_back({fmt::format("{}", step->stage.budget()), std::to_string(step->trial.id()),
                       fmt::format("{:.6g}", step->stage.values(0)),
                       params_as_text(step->trial.point())});
    }
  }
  return fmt::format("  The winner's schedule:\n{}\n", indent(format_table(table)));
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

Json figures_as_json(const Figures& figures) {
  return std::map<std::string, double>(figures.begin(), figures.end());
}

std::string figures_as_text(const Figures& figures) {
  std::vector<std::string> pairs;
  for (const auto& [name, value] : std::map<std::string, double>(figures.begin(), figures.end())) {
    pairs.push_back(fmt::format("{}={:.6g}", name, value));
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
  for (int i = 0; i < std::min(tune.metric_size(), trial.spread_size()); ++i) {
    json["spread"] = trial.spread(0);
    json["spreads"][tune.metric(i).name()] = trial.spread(i);
  }
  for (const pb::Trial& repeat : trial.repeats()) {
    json["repeats"].push_back({{"id", repeat.id()},
                               {"status", trial_status(repeat)},
                               {"value", has_value(repeat) ? Json(repeat.values(0)) : Json()}});
  }
  if (tune.has_budget()) {
    json.update({{"budget", budget_as_json(trial.budget())},
                 {"stages", Json::array()},
                 {"parent", trial.has_parent() ? Json(trial.parent()) : Json()}});
  }
  for (const pb::Stage& stage : trial.stages()) {
    json["stages"].push_back(
        {{"budget", budget_as_json(stage.budget())}, {"value", stage.values(0)}});
  }
  if (!trial.recorded().empty()) {
    json["recorded"] = figures_as_json(trial.recorded());
  }
  if (trial.outside()) {
    json["outside"] = true;
  }
  if (!trial.source().empty()) {
    json["from"] = trial.source();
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
  if (tune.has_budget()) {
    json["budget"] = {{"name", tune.budget().name()}, {"max", budget_as_json(tune.budget().max())}};
    json["schedule"] = Json::array();
  }
  for (const Step& step :
       ranked.empty() ? std::vector<Step>() : schedule_of(*ranked.front(), trials)) {
    json["schedule"].push_back({{"budget", budget_as_json(step.stage.budget())},
                                {"trial", step.trial.id()},
                                {"params", params_as_json(step.trial.point())},
                                {"value", step.stage.values(0)}});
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
        {"status", lower_case(pb::Run::Status_Name(cut_off ? run.status() : best.status()))},
        {"value", best.recorded().contains(tune.metric(0).name())
                      ? Json(best.recorded().at(tune.metric(0).name()))
                      : Json()},
        {"values", figures_as_json(best.recorded())}};
  }
  return json;
}

std::string search_counts(const pb::Run& run) {
  const auto count = [&](pb::Run::Status status) { return trials_with(run.job(), status); };
  const auto ended = count(pb::Run::SUCCEEDED) + count(pb::Run::FAILED) + count(pb::Run::STOPPED);
  const bool bounded = run.spec().trial_count() < max_searched &&
                       run.status() != pb::Run::SUCCEEDED && !run.job().has_best();
  const pb::Tune& tune = run.spec().experiment().tune();
  const char* noun = tune.repeats() > 1 ? "repeat" : "trial";
  std::string text = bounded ? fmt::format("{}/{} {}s ended", ended, run.spec().trial_count(), noun)
                             : count_of(ended, noun);
  const auto add = [&](std::uint64_t number, std::string_view what) {
    text += number > 0 ? fmt::format(", {} {}", number, what) : "";
  };
  add(count(pb::Run::FAILED), "failed");
  add(count(pb::Run::STOPPED), tune.has_budget() ? "stopped short of the budget" : "stopped early");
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
    if (live ? trial.status() == pb::Run::RUNNING && shown.size() < 2 * rows &&
                   std::ranges::count(shown, &trial) == 0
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
  if (tune.has_budget()) {
    table.front().push_back(tune.budget().name());
  }
  const auto& recorded = run.spec().experiment().metrics();
  std::ranges::transform(recorded, std::back_inserter(table.front()), &pb::Metric::name);
  for (const pb::Trial* trial : shown) {
    auto& row = table.emplace_back(std::vector{std::to_string(trial->id()), trial_status(*trial)});
    for (int i = 0; i < tune.metric_size(); ++i) {
      row.push_back(value_as_text(*trial, i));
    }
    const pb::Trial whole = unpacked(*trial);
    for (const std::string& name : names) {
      const pb::Value* value = value_called(whole, name);
      row.push_back(value == nullptr ? "" : brief(*value));
    }
    if (tune.has_budget()) {
      row.push_back(fmt::format("{}", trial->budget()));
    }
    for (const pb::Metric& metric : recorded) {
      const auto figure = trial->recorded().find(metric.name());
      row.push_back(figure == trial->recorded().end() ? "" : fmt::format("{:.6g}", figure->second));
    }
  }
  return shown.empty()
             ? ""
             : indent(format_table(table)) + '\n' +
                   (live ? "" : note_on_stopped(tune, trials) + schedule_as_text(tune, trials));
}

std::string trial_line(const pb::Run& run, const pb::Trial& trial) {
  const pb::Tune& tune = run.spec().experiment().tune();
  std::string text =
      fmt::format("trial {} {}", trial.id(),
                  tune.has_budget() && has_value(trial)
                      ? fmt::format("reached {} {}", tune.budget().name(), trial.budget())
                      : trial_status(trial));
  for (int i = 0; i < std::min(tune.metric_size(), trial.values_size()); ++i) {
    text += fmt::format(", {} {}", tune.metric(i).name(), value_as_text(trial, i));
  }
  const std::string why =
      trial.out_of_memory() ? "out of memory" : trial.error().substr(0, trial.error().find('\n'));
  return fmt::format("{} ({}){}", text, params_as_text(unpacked(trial).point()),
                     trial.status() == pb::Run::FAILED ? ": " + why : "");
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
  for (int i = 0; tune.repeats() > 1 && i < tune.metric_size(); ++i) {
    text += ',' + csv_field(tune.metric(i).name() + " spread", true);
  }
  text += tune.has_budget() ? fmt::format(",{},parent", csv_field(tune.budget().name(), true)) : "";
  const std::set<std::string> recorded = recorded_names(trials);
  for (const std::string& name : recorded) {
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
    for (int i = 0; tune.repeats() > 1 && i < tune.metric_size(); ++i) {
      text += i < trial.spread_size() ? fmt::format(",{}", trial.spread(i)) : ",";
    }
    if (tune.has_budget()) {
      text += fmt::format(",{},{}", trial.budget(),
                          trial.has_parent() ? std::to_string(trial.parent()) : "");
    }
    for (const std::string& name : recorded) {
      text += trial.recorded().contains(name) ? fmt::format(",{}", trial.recorded().at(name)) : ",";
    }
    text += fmt::format(",{:.3f},{}\r\n", trial.seconds(), csv_field(trial.error(), true));
  }
  // Without the mark, Excel reads other than ASCII in the machine's own code page.
  const bool ascii = std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
  return ascii ? text : std::string(byte_order_mark) + text;
}

}  // namespace troupe
