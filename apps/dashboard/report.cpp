#include "apps/dashboard/report.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include <algorithm>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "apps/dashboard/assets.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_curves = 200;
constexpr std::size_t most_logs = 100;
/// The logs of so many of the best trials come before those of the trials that failed.
constexpr std::size_t first_logs = 10;
constexpr std::size_t most_compared = 50;

std::string module_url(std::string_view source) {
  std::string url = "data:text/javascript;charset=utf-8,";
  // Such a URL has no folder for "./" to mean.
  for (const char c : replace_all(std::string(source), "from \"./", "from \"troupe/")) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = byte >= ' ' && byte < 127 &&
                       std::string_view("%#<\"\\?&").find(c) == std::string_view::npos;
    url += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return url;
}

/// JSON has "<" only in strings, where it must not end the script.
std::string script_text(const Json& json) { return replace_all(json_text(json), "<", "\\u003c"); }

/// The best trials, from the best down; then the others.
std::vector<const Json*> trials_by_merit(const Json& tune) {
  const Json metrics = tune.value("metrics", Json::array());
  const double sign = !metrics.empty() && metrics[0]["goal"] == "maximize" ? -1 : 1;
  std::vector<const Json*> trials;
  for (const Json& trial : tune["trials"]) {
    trials.push_back(&trial);
  }
  std::ranges::stable_sort(trials, {}, [&](const Json* trial) {
    const Json& value = trial->at("value");
    return std::tuple(tune["best"].is_null() || tune["best"]["id"] != trial->at("id"),
                      trial->at("status") != "succeeded",
                      value.is_number() ? sign * value.get<double>() : HUGE_VAL);
  });
  return trials;
}

/// Under which the trials' curves and logs are kept, in the same order.
std::vector<std::string> jobs_of(const std::vector<const Json*>& trials) {
  std::vector<std::string> ids;
  for (std::size_t i = 0; i < trials.size() && ids.size() < most_curves; ++i) {
    for (const Json& repeat : trials[i]->value("repeats", Json::array({*trials[i]}))) {
      ids.push_back(repeat["id"].dump());
    }
  }
  return ids;
}

/// By path below the run's, as web/api.js looks them up.
Result<Json> answers_for(const Api& api, const std::string& key) {
  const auto get = [&](const std::string& part, const Api::Query& query) {
    return api.get("runs/" + key + part, query).map([](const std::string& text) {
      return Json::parse(text);
    });
  };
  const Json run = TRY(get("", {}));
  Json answers{{"", run}};
  for (const char* part : {"metrics", "settings", "results", "importance", "activity"}) {
    answers[part] = TRY(get(fmt::format("/{}", part), {}));
  }
  std::vector<std::string> jobs{"0"};
  if (run.contains("tune")) {
    std::vector<const Json*> trials = trials_by_merit(run["tune"]);
    answers["curves"] =
        TRY(get("/metrics", {{"trials", fmt::format("{}", fmt::join(jobs_of(trials), ","))}}));
    std::stable_partition(
        trials.begin() + static_cast<std::ptrdiff_t>(std::min(trials.size(), first_logs)),
        trials.end(), [](const Json* trial) { return trial->at("status") == "failed"; });
    jobs = jobs_of(trials);
    jobs.insert(jobs.begin(), "best");
  }
  Json logs = Json::array();
  for (std::size_t job = 0; job < jobs.size() && logs.size() < most_logs; ++job) {
    Json listed = TRY(get("/logs", {{"trial", jobs[job]}}))["logs"];
    // The latest attempts matter most, and one trial must leave room for the others.
    std::stable_sort(listed.begin(), listed.end(),
                     [](const Json& a, const Json& b) { return a["attempt"] > b["attempt"]; });
    const std::size_t share = std::max<std::size_t>(2, most_logs / jobs.size());
    for (std::size_t i = 0; i < std::min(listed.size(), share); ++i) {
      listed[i]["page"] = TRY(get("/log", {{"trial", jobs[job]},
                                           {"attempt", listed[i]["attempt"].dump()},
                                           {"rank", listed[i]["rank"].dump()}}));
      logs.push_back(listed[i]);
    }
  }
  answers["logs"] = std::move(logs);
  return answers;
}

}  // namespace

Result<std::string> report_page(const Api& api, const std::vector<std::string>& keys) {
  if (keys.empty() || keys.size() > most_compared) {
    return bad_input("a report holds from 1 to {} runs, and not {}", most_compared, keys.size());
  }
  Json carried{{"written", wall_time()}, {"runs", Json::array()}};
  for (const std::string& key : keys) {
    carried["runs"].push_back(TRY(answers_for(api, key)));
  }
  const auto& assets = dashboard_assets();
  Json modules;
  for (const auto& [name, source] : assets) {
    if (name.ends_with(".js") && name != "chart.min.js") {
      modules["imports"][fmt::format("troupe/{}", name)] = module_url(source);
    }
  }
  const std::string_view page = assets.at("index.html");
  return fmt::format(
      R"({}<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; script-src data: 'unsafe-inline'; style-src 'unsafe-inline'">
<style>{}</style>
<script type="application/json" id="report">{}</script>
<script type="importmap">{}</script>
<script src="{}"></script>
<script type="module">import "troupe/main.js";</script>
{})",
      page.substr(0, page.find("<link rel=\"stylesheet\"")), assets.at("style.css"),
      script_text(carried), script_text(modules), module_url(assets.at("chart.min.js")),
      page.substr(page.find("</head>")));
}

}  // namespace troupe
