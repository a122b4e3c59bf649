#include "apps/dashboard/api.hpp"

#include <nlohmann/json.hpp>

#include <charconv>

#include "actors/base/text.hpp"
#include "actors/client/coordinator_client.hpp"
#include "actors/experiment/settings.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/tuner/ranking.hpp"
#include "apps/dashboard/log_pages.hpp"
#include "apps/dashboard/prometheus.hpp"
#include "apps/dashboard/series.hpp"
#include "apps/reports/log_reader.hpp"
#include "apps/reports/node_report.hpp"
#include "apps/reports/run_report.hpp"

namespace troupe {
namespace {

constexpr std::string_view runs_prefix = "runs/";
constexpr std::array<std::string_view, 5> parts_of_run{"metrics", "importance", "settings", "logs",
                                                       "log"};

std::string word_in(const Api::Query& query, const std::string& name) {
  const auto found = query.find(name);
  return found == query.end() ? "" : found->second;
}

Result<std::optional<std::uint64_t>> number_in(const Api::Query& query, const std::string& name) {
  const std::string word = word_in(query, name);
  if (word.empty()) {
    return std::nullopt;
  }
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  if (error != std::errc() || end != word.data() + word.size()) {
    return bad_input("{} must be a whole number, not {}", name, quote(word));
  }
  return number;
}

Result<std::optional<JobId>> job_in(const Api::Query& query) {
  if (word_in(query, "trial") == best_job.name()) {
    return best_job;
  }
  const auto trial = TRY(number_in(query, "trial"));
  return trial ? std::optional(JobId{.trial = *trial}) : std::nullopt;
}

/// Variables and set-up lines may hold secrets, and a pod's template both.
Json public_settings(const pb::Run& run, const Registry& registry) {
  Json settings = Json::object();
  for (const auto& [key, value] : list_settings(run.spec().experiment(), registry)) {
    if (!key.starts_with("env.") && key.find(".env.") == std::string::npos && key != "setup" &&
        !key.starts_with("pool.params") && key != "tune.run_best" && key != "tune.points") {
      settings[key] = Json::parse(value, nullptr, false);
    }
  }
  return settings;
}

Result<Json> logs_of(const ArtifactCalls& artifacts, const pb::Run& run, const Api::Query& query) {
  Json logs = Json::array();
  for (const auto& [name, entry] :
       TRY(LogReader(run, {.trial = TRY(job_in(query))}).list(artifacts))) {
    logs.push_back({{"trial", name.job.best ? Json("best") : Json(name.job.trial)},
                    {"attempt", name.attempt},
                    {"rank", name.rank},
                    {"size", entry.size()}});
  }
  return Json{{"logs", std::move(logs)}};
}

Result<Json> read_log(const ArtifactCalls& artifacts, const pb::Run& run, const Api::Query& query) {
  const LogName name{
      TRY(job_in(query)).value_or(JobId()),
      static_cast<std::uint32_t>(
          TRY(number_in(query, "attempt")).value_or(run.spec().experiment().has_job() ? 1 : 0)),
      static_cast<std::uint32_t>(TRY(number_in(query, "rank")).value_or(0))};
  const RunFile log{artifacts, run.id(), log_path(name)};
  const auto offset = TRY(number_in(query, "offset"));
  const std::string wanted = word_in(query, "find");
  return wanted.empty() ? log_page(log, offset) : search_log(log, wanted, offset.value_or(0));
}

}  // namespace

Result<std::string> Api::get(const std::string& path, const Query& query) const {
  if (path == "nodes") {
    return json_text(nodes_as_json(TRY(nodes())));
  }
  if (path == "runs") {
    return list_runs(query.contains("brief")).map(json_text);
  }
  if (!path.starts_with(runs_prefix)) {
    return fail(Fault::rejected, "there is no /api/{}", path);
  }
  const std::string rest = path.substr(runs_prefix.size());
  const std::size_t slash = rest.rfind('/');
  if (slash != std::string::npos && std::ranges::count(parts_of_run, rest.substr(slash + 1)) > 0) {
    return part_of(TRY(find(rest.substr(0, slash))), rest.substr(slash + 1), query).map(json_text);
  }
  return whole(TRY(find(rest)));
}

Result<std::string> Api::post(const std::string& path) const {
  constexpr std::string_view action = "/cancel";
  if (!path.starts_with(runs_prefix) || !path.ends_with(action) ||
      path.size() <= runs_prefix.size() + action.size()) {
    return fail(Fault::rejected, "only /api/runs/RUN/cancel takes a POST");
  }
  const pb::Run run =
      TRY(find(path.substr(runs_prefix.size(), path.size() - runs_prefix.size() - action.size())));
  return whole(TRY(archive_->cancel(run.id())));
}

Result<std::string> Api::whole(pb::Run run) const {
  const Trials trials = TRY(archive_->load(run));
  return whole_run_as_json(run, trials);
}

Result<std::string> Api::metrics() const {
  return prometheus_text(TRY(archive_->list()), TRY(nodes()));
}

Result<pb::Run> Api::find(const std::string& name) const {
  return archive_->find(name).map_error([](Error error) {
    error.fault = error.fault == Fault::bad_input ? Fault::rejected : error.fault;
    return error;
  });
}

Result<pb::NodeList> Api::nodes() const {
  return client_ == nullptr ? pb::NodeList() : client_->list_nodes();
}

Result<Json> Api::list_runs(bool brief) const {
  if (!brief) {
    return runs_as_json(TRY(archive_->list()));
  }
  Json runs = Json::array();
  for (const pb::Run& run : TRY(archive_->list())) {
    runs.push_back(run_in_brief(run));
  }
  return Json{{"runs", std::move(runs)}};
}

Result<Json> Api::part_of(pb::Run run, const std::string& part, const Query& query) const {
  const ArtifactCalls artifacts = archive_->files_of(run);
  if (part == "metrics") {
    const std::vector<std::string> trials = split(word_in(query, "trials"), ',');
    return Json{{"series", TRY(trials.empty() ? series_of_run(artifacts, run)
                                              : series_of_trials(artifacts, run,
                                                                 {trials.begin(), trials.end()}))}};
  }
  if (part == "importance") {
    const Trials trials = TRY(archive_->load(run));
    Json shares = Json::object();
    for (const auto& [name, share] : importance(trials.searched())) {
      shares[name] = share;
    }
    return Json{{"importance", shares}};
  }
  if (part == "settings") {
    TRY(archive_->complete(run));
    return Json{{"settings", public_settings(run, registry_)}};
  }
  return part == "logs" ? logs_of(artifacts, run, query) : read_log(artifacts, run, query);
}

}  // namespace troupe
