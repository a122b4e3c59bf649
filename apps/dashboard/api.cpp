#include "apps/dashboard/api.hpp"

#include <nlohmann/json.hpp>

#include <charconv>

#include "actors/base/hash.hpp"
#include "actors/base/text.hpp"
#include "actors/client/coordinator_client.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/tuner/ranking.hpp"
#include "apps/dashboard/activity.hpp"
#include "apps/dashboard/log_pages.hpp"
#include "apps/dashboard/prometheus.hpp"
#include "apps/dashboard/run_facts.hpp"
#include "apps/reports/log_reader.hpp"
#include "apps/reports/node_report.hpp"
#include "apps/reports/run_report.hpp"

namespace troupe {
namespace {

constexpr std::string_view runs_prefix = "runs/";
constexpr std::array<std::string_view, 7> parts_of_run{
    "metrics", "importance", "settings", "results", "activity", "logs", "log"};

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

Result<MetricSelection> selection_in(const Api::Query& query) {
  const std::vector<std::string> trials = split(word_in(query, "trials"), ',');
  MetricSelection selection{{trials.begin(), trials.end()}};
  for (const auto& [name, bound] : {std::pair{"from", &selection.from}, {"to", &selection.to}}) {
    const std::string word = word_in(query, name);
    *bound = word.empty() ? *bound : parse_number(word).value_or(NAN);
    if (std::isnan(*bound)) {
      return bad_input("{} must be a step, not {}", name, quote(word));
    }
  }
  return selection;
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
  if (const auto middle = TRY(number_in(query, "around"))) {
    return log_around(log, *middle);
  }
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
    return list_runs(query).map(json_text);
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
  return whole(TRY(archive_->cancel(archive_->key_of(run))));
}

Result<std::string> Api::whole(pb::Run run) const {
  const Trials trials = TRY(archive_->load(run));
  return whole_run_as_json(run, trials, with_key(Json::object(), run));
}

Json Api::with_key(Json json, const pb::Run& run) const {
  if (const std::string key = archive_->key_of(run); key != run.id()) {
    json["key"] = key;
  }
  return json;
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

Result<Json> Api::list_runs(const Query& query) const {
  std::vector<pb::Run> runs = TRY(archive_->list());
  if (!query.contains("brief") && !query.contains("table")) {
    return runs_as_json(runs);
  }
  Json rows = Json::array();
  for (const pb::Run& run : runs) {
    rows.push_back(with_key(run_in_brief(run), run));
  }
  Json table{{"runs", std::move(rows)}};
  if (query.contains("table")) {
    add_facts(table, std::move(runs));
  }
  return table;
}

void Api::add_facts(Json& table, std::vector<pb::Run> runs) const {
  Json shared = Json::object();
  Json& rows = table["runs"];
  const std::scoped_lock lock(facts_mutex_);
  const auto earlier = std::exchange(facts_, {});
  std::vector<std::shared_ptr<const Json>> all;
  // For each setting: a value of it, and how many runs have that.
  std::map<std::string, std::pair<Json, std::size_t>> agreement;
  for (pb::Run& run : runs) {
    // As JSON, since Protobuf serialises a record's maps in any order.
    const std::uint64_t record = fingerprint(json_text(run_as_json(run)));
    const auto known = earlier.find(record);
    if (known == earlier.end()) {
      // A search that cannot be read, as it was removed just now, has no results.
      const Trials trials =
          is_search(run.spec()) ? archive_->load(run).value_or(Trials()) : Trials();
      Json facts = settings_of(run, registry_);
      facts["results"] = results_of(run, trials);
      all.push_back(std::make_shared<Json>(std::move(facts)));
    } else {
      all.push_back(known->second);
    }
    facts_[record] = all.back();
    for (const auto& setting : all.back()->at("settings").items()) {
      auto& [value, count] = agreement.try_emplace(setting.key(), setting.value(), 0).first->second;
      count += value == setting.value() ? 1 : 0;
    }
  }
  for (std::size_t row = 0; row < all.size(); ++row) {
    rows[row]["results"] = all[row]->at("results");
    Json& settings = rows[row]["settings"] = Json::object();
    for (const auto& setting : all[row]->at("settings").items()) {
      if (agreement.at(setting.key()).second < all.size()) {
        settings[setting.key()] = setting.value();
      } else if (row == 0) {
        shared[setting.key()] = setting.value();
      }
    }
  }
  table["shared_settings"] = std::move(shared);
}

Result<Json> Api::part_of(pb::Run run, const std::string& part, const Query& query) const {
  const ArtifactCalls artifacts = archive_->files_of(run);
  if (part == "metrics") {
    return Json{{"series", TRY(series_.read(artifacts, run, TRY(selection_in(query))))}};
  }
  if (part == "activity") {
    return activity_of(artifacts, run);
  }
  if (part == "results") {
    const Trials trials = TRY(archive_->load(run));
    return Json{{"results", results_of(run, trials)}};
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
    return settings_of(run, registry_);
  }
  return part == "logs" ? logs_of(artifacts, run, query) : read_log(artifacts, run, query);
}

}  // namespace troupe
