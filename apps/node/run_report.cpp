#include "apps/node/run_report.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

std::string status_of(const pb::Run& run) { return lower_case(pb::Run::Status_Name(run.status())); }

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

Json run_as_json(const pb::Run& run) {
  Json json{{"name", run.spec().experiment().name()},
            {"id", run.id()},
            {"status", status_of(run)},
            {"error", text_or_null(run.error())}};
  if (run.spec().experiment().has_actor()) {
    json["actor"]["result"] = run.actor_result().empty() ? Json() : Json::parse(run.actor_result());
    return json;
  }
  const pb::TrainResult& train = run.train();
  Json report = Json::object();
  for (const pb::Figure& figure : train.report()) {
    report[figure.name()] = figure.value();
  }
  json["train"] = {
      {"generations", train.totals().generations()},
      {"evaluations", train.totals().evaluations()},
      {"failed_evaluations", train.totals().failed_evaluations()},
      {"skipped_generations", train.totals().skipped_generations()},
      {"seconds", train.seconds()},
      {"reward", train.totals().has_reward() ? Json(train.totals().reward()) : Json()},
      {"parameters_file", text_or_null(train.parameters_file())},
      {"parameters_sha256", text_or_null(train.parameters_sha256())},
      {"report", report},
  };
  return json;
}

std::string run_as_text(const pb::Run& run, std::uint64_t new_evaluations) {
  if (run.spec().experiment().has_actor()) {
    return fmt::format(
        "{} {}\n{}", run.id(), status_of(run),
        run.actor_result().empty() ? "" : indent(Json::parse(run.actor_result()).dump(2)) + '\n');
  }
  const pb::TrainResult& train = run.train();
  const pb::TrainTotals& totals = train.totals();
  std::string text = fmt::format("{} {}: {}, {}", run.id(), status_of(run),
                                 count_of(totals.generations(), "generation"),
                                 count_of(totals.evaluations(), "evaluation"));
  if (totals.failed_evaluations() > 0) {
    text += fmt::format(" ({} failed)", totals.failed_evaluations());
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
  if (totals.has_reward()) {
    text += fmt::format("  reward: {:.6g}\n", totals.reward());
  }
  for (const pb::Figure& figure : train.report()) {
    text += fmt::format("  {}: {:.6g}\n", replace_all(figure.name(), "_", " "), figure.value());
  }
  if (!train.parameters_file().empty()) {
    text += fmt::format("  parameters: {}\n  sha256: {}\n", train.parameters_file(),
                        train.parameters_sha256());
  }
  return text;
}

}  // namespace troupe
