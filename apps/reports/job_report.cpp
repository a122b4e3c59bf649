#include "apps/reports/job_report.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "actors/base/text.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/store/files/publication.hpp"
#include "actors/tuner/proposer.hpp"
#include "apps/reports/context_report.hpp"
#include "apps/reports/search_report.hpp"
#include "apps/reports/table.hpp"

namespace troupe {
namespace {

constexpr std::size_t max_rows = 30;

std::string status_word(char status) { return lower_case(pb::Run::Status_Name(status)); }

/// All trials if they are few, and else those that failed.
std::string trial_table(const pb::Run& run, const Trials& trials) {
  const std::string& statuses = trials.statuses();
  std::vector<std::vector<std::string>> rows{{"TRIAL", "STATUS", "PARAMS"}};
  if (!trials.recorded().empty()) {
    rows.front().emplace_back("RECORDED");
  }
  for (std::size_t trial = 0; trial < statuses.size() && rows.size() <= max_rows; ++trial) {
    if (statuses.size() <= max_rows || statuses[trial] == pb::Run::FAILED) {
      rows.push_back({std::to_string(trial), status_word(statuses[trial]),
                      params_as_text(trial_point(run.spec().experiment().tune(), trial))});
      if (const auto recorded = trials.recorded().find(trial);
          recorded != trials.recorded().end()) {
        rows.back().push_back(figures_as_text(recorded->second));
      }
      rows.back().resize(rows.front().size());
    }
  }
  return rows.size() > 1 ? indent(format_table(rows)) + '\n' : "";
}

}  // namespace

Json device_as_json(const pb::Device& device) {
  return {{"type", device.type() == pb::Device::TPU ? "tpu" : "gpu"},
          {"kind", device.kind()},
          {"id", device.id()}};
}

std::optional<std::vector<pb::Point>> list_candidates(const pb::RunSpec& spec,
                                                      const Registry& registry) {
  if (is_search(spec)) {
    const auto proposer = make_proposer(spec, registry);
    return proposer ? (*proposer)->candidates() : std::nullopt;
  }
  std::vector<pb::Point> all;
  all.reserve(spec.trial_count());
  for (std::uint64_t trial = 0; trial < spec.trial_count(); ++trial) {
    all.push_back(trial_point(spec.experiment().tune(), trial));
  }
  return all;
}

void add_job_json(Json& json, const pb::Run& run) {
  const pb::JobResult& job = run.job();
  json["job"] = {{"restarts", job.restarts()},
                 {"exit_code", job.has_exit_code() ? Json(job.exit_code()) : Json()},
                 {"output_dir", (Path(run.folder()) / "output").string()}};
  if (!run.spec().experiment().has_tune() || job.has_best()) {
    json["job"].update(context_as_json(run));
    json["job"]["recorded"] = figures_as_json(job.recorded());
  }
  for (int status = 0; run.spec().experiment().has_tune() && status <= pb::Run::Status_MAX;
       ++status) {
    json["tune"]["counts"][status_word(static_cast<char>(status))] =
        trials_with(job, static_cast<pb::Run::Status>(status));
  }
}

Json swept_trial_as_json(const pb::Run& run, const Trials& trials, std::size_t id) {
  Json json{{"id", id},
            {"params", params_as_json(trial_point(run.spec().experiment().tune(), id))},
            {"status", status_word(trials.statuses()[id])},
            {"value", nullptr}};
  if (const auto recorded = trials.recorded().find(id); recorded != trials.recorded().end()) {
    json["recorded"] = figures_as_json(recorded->second);
  }
  if (const auto failure = trials.failures().find(id); failure != trials.failures().end()) {
    json.update({{"exit_code", failure->second.exit_code()}, {"error", failure->second.error()}});
  }
  return json;
}

std::string trial_counts(const pb::Run& run) {
  if (is_search(run.spec())) {
    return search_counts(run);
  }
  const auto count = [&](pb::Run::Status status) { return trials_with(run.job(), status); };
  std::string text =
      fmt::format("{}/{} trials succeeded", count(pb::Run::SUCCEEDED), run.spec().trial_count());
  for (const auto status : {pb::Run::FAILED, pb::Run::CANCELLED, pb::Run::RUNNING}) {
    if (count(status) > 0 && (status != pb::Run::RUNNING || run.status() == status)) {
      text += fmt::format(", {} {}", count(status), lower_case(pb::Run::Status_Name(status)));
    }
  }
  return text;
}

std::string job_as_text(const pb::Run& run, const Trials& trials) {
  const bool sweep = run.spec().experiment().has_tune();
  std::string text =
      fmt::format("{} {}{}{}", run.id(), lower_case(pb::Run::Status_Name(run.status())),
                  sweep ? ": " : "", sweep ? trial_counts(run) : "");
  text += run.job().restarts() > 0
              ? fmt::format(", after {}\n", count_of(run.job().restarts(), "restart"))
              : "\n";
  if (is_search(run.spec())) {
    text += search_table(run, trials.searched(), max_rows / 3, false);
  } else if (sweep) {
    text += trial_table(run, trials);
  }
  if (!run.job().recorded().empty()) {
    text += fmt::format("  {}: {}\n", run.job().has_best() ? "run_best" : "recorded",
                        figures_as_text(run.job().recorded()));
  }
  text += context_as_text(run);
  std::error_code missing;
  for (const char* name : {"output", recovered_folder}) {
    if (const Path folder = Path(run.folder()) / name;
        !std::filesystem::is_empty(folder, missing) && !missing) {
      text += fmt::format("  {}: {}\n", name, folder.string());
    }
  }
  return text;
}

}  // namespace troupe
