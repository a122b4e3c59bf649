#include "apps/reports/run_report.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include <map>

#include "actors/base/text.hpp"
#include "apps/reports/job_report.hpp"
#include "apps/reports/search_report.hpp"

namespace troupe {
namespace {

std::string status_of(const pb::Run& run) { return lower_case(pb::Run::Status_Name(run.status())); }

template <class Message>
Json reward_of(const Message& message) {
  return message.has_reward() ? Json(message.reward()) : Json();
}

/// How long a job or a finished training had run before it was last resumed.
double earlier_seconds(const pb::Run& run) {
  double seconds = 0;
  for (const pb::AttemptRecord& attempt : run.job().context().history()) {
    seconds +=
        attempt.ended() < run.submitted() ? std::max(0.0, attempt.ended() - attempt.started()) : 0;
  }
  const bool has_trained = run.attempt() > 1 && run.train().seconds() > 0;
  return has_trained
             ? std::max(0.0, run.train().totals().seconds() - (run.ended() - run.submitted()))
             : seconds;
}

Json record_of(const pb::Run& run) {
  Json places = Json::array();
  for (const pb::Location& place : run.places()) {
    Json devices = Json::array();
    for (const pb::Device& device : place.devices()) {
      devices.push_back(device_as_json(device));
    }
    places.push_back({{"node", text_or_null(place.node())},
                      {"host", place.host()},
                      {"interpreter", text_or_null(place.interpreter())},
                      {"devices", devices}});
  }
  Json inputs = Json::object();
  for (const pb::PinnedInput& input : run.spec().pinned_inputs()) {
    inputs[input.name()] = input.run();
  }
  return {{"folder", run.folder()},
          {"inputs", inputs},
          {"submitted", run.submitted()},
          {"ended", run.ended() > 0 ? Json(run.ended()) : Json()},
          {"earlier_seconds", earlier_seconds(run)},
          {"git_commit", text_or_null(run.spec().git_commit())},
          {"places", places}};
}

Json named_values(const google::protobuf::RepeatedPtrField<pb::Figure>& figures) {
  Json named = Json::object();
  for (const pb::Figure& figure : figures) {
    named[figure.name()] = figure.value();
  }
  return named;
}

Json mark_as_json(const pb::Mark& mark) {
  Json json{{"generations", mark.generations()}, {"reward", reward_of(mark)}};
  if (mark.steps() > 0) {
    json["steps"] = mark.steps();
  }
  if (!mark.figures().empty()) {
    json["figures"] = named_values(mark.figures());
  }
  return json;
}

std::string split_of(const pb::Scoring& scoring) {
  return scoring.has_split() ? lower_case(pb::CorpusItem::Split_Name(scoring.split())) : "all";
}

Json scoring_as_json(const pb::Run& run, const Json& report) {
  const pb::TrainResult& result = run.train();
  Json json{{"reward", reward_of(result.totals())},
            {"evaluations", result.totals().evaluations()},
            {"failed_evaluations", result.totals().failed_evaluations()},
            {"report", report}};
  if (run.spec().corpus_sha256().empty()) {
    return json;
  }
  Json items = Json::array();
  for (const pb::CorpusItem& item : result.items()) {
    items.push_back({{"name", item.name()},
                     {"cost", item.has_cost() ? Json(item.cost()) : Json()},
                     {"baseline", item.has_baseline() ? Json(item.baseline()) : Json()},
                     {"error", text_or_null(item.trouble())}});
  }
  json.update({{"split", split_of(run.spec().scoring())},
               {"cost", result.cost()},
               {"baseline", result.baseline()},
               {"items", items}});
  return json;
}

/// The costs against their baselines, for each folder at the top of the items' names.
std::string cost_table(const pb::TrainResult& result) {
  struct Row {
    std::uint64_t items = 0;
    double baseline = 0;
    double cost = 0;
  };
  constexpr std::size_t most_rows = 40;
  std::map<std::string, Row> folders;
  for (const pb::CorpusItem& item : result.items()) {
    if (item.has_cost()) {
      Row& row = folders[item.name().substr(0, item.name().find('/', 1))];
      row = {row.items + 1, row.baseline + item.baseline(), row.cost + item.cost()};
    }
  }
  std::string text =
      fmt::format("  {:<28}{:>7}{:>14}{:>14}{:>10}\n", "", "items", "baseline", "cost", "change");
  const auto add = [&](const std::string& name, const Row& row) {
    text +=
        fmt::format("  {:<28}{:>7}{:>14.10g}{:>14.10g}{:>+9.2f}%\n", name, row.items, row.baseline,
                    row.cost, row.baseline > 0 ? 100 * (row.cost / row.baseline - 1) : 0.0);
  };
  if (folders.size() > 1 && folders.size() <= most_rows) {
    for (const auto& [name, row] : folders) {
      add(name, row);
    }
  }
  const pb::TrainTotals& totals = result.totals();
  add("total",
      {totals.evaluations() - totals.failed_evaluations(), result.baseline(), result.cost()});
  return text;
}

std::string figures_as_text(const pb::TrainResult& result) {
  std::string text = result.totals().has_reward()
                         ? fmt::format("  reward: {:.6g}\n", result.totals().reward())
                         : "";
  for (const pb::Figure& figure : result.report()) {
    text += fmt::format("  {}: {:.6g}\n", replace_all(figure.name(), "_", " "), figure.value());
  }
  return text;
}

std::string scoring_as_text(const pb::Run& run) {
  const pb::TrainTotals& totals = run.train().totals();
  const bool corpus = !run.spec().corpus_sha256().empty();
  const std::string split = split_of(run.spec().scoring());
  const std::string noun = split == "all" ? "item" : split + " item";
  return fmt::format("{} {}: {}{}\n{}{}", run.id(), status_of(run),
                     count_of(totals.evaluations(), corpus ? noun : "episode"),
                     totals.failed_evaluations() > 0
                         ? fmt::format(" ({} failed, and left out)", totals.failed_evaluations())
                         : "",
                     corpus && totals.has_reward() ? cost_table(run.train()) : "",
                     figures_as_text(run.train()));
}

std::string actors_as_text(const pb::Run& run) {
  const pb::ActorTotals& totals = run.actors();
  std::string text = fmt::format("{} {}", run.id(), status_of(run));
  if (is_active(run)) {
    text += fmt::format(": {}, {} of {}", count_of(totals.alive(), "actor"),
                        count_of(totals.objects(), "object"), format_bytes(totals.object_bytes()));
  }
  text += totals.restarts() > 0
              ? fmt::format(", after {}\n", count_of(totals.restarts(), "restart"))
              : "\n";
  for (const std::string& pair : totals.relayed()) {
    text += fmt::format("  relayed: {} cannot reach each other\n", pair);
  }
  return text +
         (run.actor_result().empty() ? "" : indent(Json::parse(run.actor_result()).dump(2)) + '\n');
}

std::string mark_as_text(const pb::Mark& mark) {
  return fmt::format("{} after {}",
                     mark.has_reward() ? fmt::format("{:.6g}", mark.reward()) : "failed",
                     count_of(mark.generations(), "generation"));
}

}  // namespace

std::string note_on(const pb::Run& run) {
  const pb::Experiment& experiment = run.spec().experiment();
  std::string note = experiment.has_tune() ? trial_counts(run) : "";
  if (run.spec().has_scoring()) {
    note = count_of(run.train().totals().evaluations(), "evaluation");
  } else if (experiment.has_train() && !experiment.has_tune()) {
    const pb::Train& train = experiment.train();
    const pb::TrainTotals& totals = run.train().totals();
    note = train.generations() == unlimited_generations && train.stop().has_steps()
               ? fmt::format("step {}/{}", totals.steps(), train.stop().steps())
               : fmt::format("generation {}/{}", totals.generations(), train.generations());
  }
  if (!experiment.has_tune() && run.job().context().has_step()) {
    note = fmt::format("step {}", run.job().context().step());
  }
  const std::string error =
      experiment.has_tune() ? "" : run.error().substr(0, run.error().find('\n'));
  const std::string trouble = run.waiting().empty() ? error : "waiting: " + run.waiting();
  return note + (note.empty() || trouble.empty() ? "" : "; ") + trouble;
}

Json run_in_brief(const pb::Run& run) {
  const pb::Experiment& experiment = run.spec().experiment();
  const char* kind = experiment.has_job() ? "job" : experiment.has_actor() ? "actor" : "train";
  kind = run.spec().has_scoring() ? "evaluate" : kind;
  return {{"id", run.id()},
          {"kind", experiment.has_tune() ? "tune" : kind},
          {"status", status_of(run)},
          {"summary", note_on(run)},
          {"priority", experiment.priority()},
          {"waiting", text_or_null(run.waiting())},
          {"earlier_seconds", earlier_seconds(run)},
          {"submitted", run.submitted()},
          {"ended", run.ended() > 0 ? Json(run.ended()) : Json()}};
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json run_as_json(const pb::Run& run) {
  Json json{{"name", run.spec().experiment().name()},
            {"id", run.id()},
            {"status", status_of(run)},
            {"error", text_or_null(run.error())},
            {"waiting", text_or_null(run.waiting())},
            {"record", record_of(run)}};
  if (run.spec().experiment().has_job()) {
    add_job_json(json, run);
    return json;
  }
  if (run.spec().experiment().has_actor()) {
    const pb::ActorTotals& totals = run.actors();
    json["actor"] = {
        {"result", run.actor_result().empty() ? Json() : Json::parse(run.actor_result())},
        {"alive", is_active(run) ? totals.alive() : 0},
        {"restarts", totals.restarts()},
        {"failures", totals.failures()},
        {"objects", is_active(run) ? totals.objects() : 0},
        {"object_bytes", is_active(run) ? totals.object_bytes() : 0},
        {"relayed", std::vector(totals.relayed().begin(), totals.relayed().end())}};
    return json;
  }
  const pb::TrainResult& train = run.train();
  const Json report = named_values(train.report());
  if (run.spec().has_scoring()) {
    json["evaluate"] = scoring_as_json(run, report);
    json["evaluate"]["figures"] = named_values(train.totals().figures());
    return json;
  }
  Json best;
  if (!train.best_file().empty()) {
    best = mark_as_json(train.totals().best());
    best.update(
        {{"parameters_file", train.best_file()}, {"parameters_sha256", train.best_sha256()}});
  }
  Json set_aside = Json::array();
  for (const pb::CorpusItem& item : train.items()) {
    set_aside.push_back({{"name", item.name()}, {"error", item.trouble()}});
  }
  Json workers = Json::array();
  for (const pb::WorkerShare& share : train.workers()) {
    workers.push_back({{"name", share.name()}, {"evaluations", share.evaluations()}});
  }
  json["train"] = {
      {"generations", train.totals().generations()},
      {"evaluations", train.totals().evaluations()},
      {"steps", train.totals().steps()},
      {"failed_evaluations", train.totals().failed_evaluations()},
      {"skipped_generations", train.totals().skipped_generations()},
      {"seconds", train.seconds()},
      {"reward", reward_of(train.totals())},
      {"parameters_file", text_or_null(train.parameters_file())},
      {"parameters_sha256", text_or_null(train.parameters_sha256())},
      {"figures", named_values(train.totals().figures())},
      {"report", report},
      {"stopped_by", text_or_null(train.stopped_by())},
      {"validation",
       train.totals().has_validation() ? mark_as_json(train.totals().validation()) : Json()},
      {"best", best},
      {"set_aside", set_aside},
      {"workers", workers},
  };
  return json;
}

Json runs_as_json(const std::vector<pb::Run>& runs) {
  Json listed = Json::array();
  for (const pb::Run& run : runs) {
    Json& json = listed.emplace_back(run_as_json(run));
    // A brief record has only the start of these lists.
    if (json.contains("evaluate")) {
      json["evaluate"].erase("items");
    } else if (json.contains("train")) {
      json["train"].erase("set_aside");
    }
  }
  return {{"runs", std::move(listed)}};
}

std::string whole_run_as_json(const pb::Run& run, const Trials& trials, const Json& more) {
  Json json = run_as_json(run);
  if (!json.contains("tune")) {
    json.update(more);
    return json_text(json);
  }
  const bool search = is_search(run.spec());
  json["tune"].update(search ? search_as_json(run, trials.searched()) : Json{{"best", nullptr}});
  json.update(more, true);
  // A tree of all trials would take ten times the memory of their text. So their list is made the
  // last thing in the text, and they are written into it one at a time.
  Json tune = std::move(json["tune"]);
  json.erase("tune");
  (json["tune"] = std::move(tune))["trials"] = Json::array();
  constexpr std::string_view ending = "]}}";
  std::string text = json_text(json);
  text.resize(text.size() - ending.size());
  for (std::size_t id = 0; id < (search ? trials.searched().size() : trials.statuses().size());
       ++id) {
    text += id == 0 ? "" : ",";
    text += json_text(search ? trial_as_json(run, trials.searched()[id])
                             : swept_trial_as_json(run, trials, id));
  }
  return text += ending;
}

void print_run(Console& console, const pb::Run& run, const Trials& trials, std::string_view text) {
  console.print_serialized(console.owes_json() ? whole_run_as_json(run, trials) : "", text);
}

std::string run_as_text(const pb::Run& run, const Trials& trials, std::uint64_t new_evaluations) {
  if (run.spec().experiment().has_job()) {
    return job_as_text(run, trials);
  }
  if (run.spec().experiment().has_actor()) {
    return actors_as_text(run);
  }
  if (run.spec().has_scoring()) {
    return scoring_as_text(run);
  }
  const pb::TrainResult& train = run.train();
  const pb::TrainTotals& totals = train.totals();
  std::string text = fmt::format("{} {}: {}, {}", run.id(), status_of(run),
                                 count_of(totals.generations(), "generation"),
                                 count_of(totals.evaluations(), "evaluation"));
  if (totals.failed_evaluations() > 0) {
    text += fmt::format(" ({} failed)", totals.failed_evaluations());
  }
  if (totals.steps() > 0) {
    text += ", " + count_of(totals.steps(), "step");
  }
  if (new_evaluations > 0 && train.seconds() > 0) {
    text += fmt::format("; {} at {} evaluations/s", format_seconds(train.seconds()),
                        format_rate(static_cast<double>(new_evaluations) / train.seconds()));
  }
  text += '\n';
  if (totals.skipped_generations() > 0) {
    text += fmt::format("  skipped: {} with too many failures to make an update\n",
                        count_of(totals.skipped_generations(), "generation"));
  }
  if (train.stopped_by().starts_with("stop.")) {
    text += fmt::format("  stopped by train.{}\n", train.stopped_by());
  }
  if (train.set_aside() > 0) {
    text += fmt::format("  set aside: {}, such as {}\n", count_of(train.set_aside(), "item"),
                        train.items(0).name());
  }
  text += figures_as_text(train);
  if (totals.has_validation()) {
    text += fmt::format("  validation: {}\n", mark_as_text(totals.validation()));
  }
  if (!train.best_file().empty()) {
    text += fmt::format("  best: {}, in {}\n", mark_as_text(totals.best()), train.best_file());
  }
  if (!train.parameters_file().empty()) {
    text += fmt::format("  parameters: {}\n  sha256: {}\n", train.parameters_file(),
                        train.parameters_sha256());
  }
  return text;
}

}  // namespace troupe
