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
constexpr std::size_t most_logs = 24;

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
std::vector<std::string> trials_by_merit(const Json& tune) {
  const Json metrics = tune.value("metrics", Json::array());
  const double sign = !metrics.empty() && metrics[0]["goal"] == "maximize" ? -1 : 1;
  std::vector<std::tuple<bool, double, std::uint64_t>> ranks;
  for (const Json& trial : tune["trials"]) {
    ranks.emplace_back(trial["status"] != "succeeded",
                       trial["value"].is_number() ? sign * trial["value"].get<double>() : HUGE_VAL,
                       trial["id"]);
  }
  std::ranges::sort(ranks);
  std::vector<std::string> ids(std::min(ranks.size(), most_curves));
  for (std::size_t i = 0; i < ids.size(); ++i) {
    ids[i] = std::to_string(std::get<2>(ranks[i]));
  }
  return ids;
}

/// By path below the run's, as web/api.js looks them up.
Result<Json> answers_for(const Api& api, const std::string& name) {
  const auto get = [&](const std::string& path, const Api::Query& query) {
    return api.get(path, query).map([](const std::string& text) { return Json::parse(text); });
  };
  const Json run = TRY(get("runs/" + name, {}));
  const std::string base = fmt::format("runs/{}/", run["id"].get<std::string>());
  Json answers{{"", run}, {"written", wall_time()}};
  for (const char* part : {"metrics", "settings", "importance"}) {
    answers[part] = TRY(get(base + part, {}));
  }
  std::vector<std::string> trials{"0"};
  if (run.contains("tune")) {
    trials = trials_by_merit(run["tune"]);
    answers["curves"] =
        TRY(get(base + "metrics", {{"trials", fmt::format("{}", fmt::join(trials, ","))}}));
    trials.insert(trials.begin(), "best");
  }
  Json& logs = answers["logs"] = Json::array();
  for (const std::string& trial : trials) {
    Json listed = logs.size() < most_logs ? TRY(get(base + "logs", {{"trial", trial}}))["logs"]
                                          : Json::array();
    // The latest attempts matter most.
    std::stable_sort(listed.begin(), listed.end(),
                     [](const Json& a, const Json& b) { return a["attempt"] > b["attempt"]; });
    for (std::size_t i = 0; i < listed.size() && logs.size() < most_logs; ++i) {
      listed[i]["page"] = TRY(get(base + "log", {{"trial", trial},
                                                 {"attempt", listed[i]["attempt"].dump()},
                                                 {"rank", listed[i]["rank"].dump()}}));
      logs.push_back(listed[i]);
    }
  }
  return answers;
}

}  // namespace

Result<std::string> report_page(const Api& api, const std::string& run) {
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
      script_text(TRY(answers_for(api, run))), script_text(modules),
      module_url(assets.at("chart.min.js")), page.substr(page.find("</head>")));
}

}  // namespace troupe
