#include "apps/dashboard/assets.hpp"

#include "actors/base/embed.hpp"

TROUPE_EMBED(troupe_web_library, TROUPE_CHART_JS);
TROUPE_EMBED(troupe_web_index_html, "index.html");
TROUPE_EMBED(troupe_web_style_css, "style.css");
TROUPE_EMBED(troupe_web_api_js, "api.js");
TROUPE_EMBED(troupe_web_charts_js, "charts.js");
TROUPE_EMBED(troupe_web_cluster_js, "cluster.js");
TROUPE_EMBED(troupe_web_compare_js, "compare.js");
TROUPE_EMBED(troupe_web_coordinates_js, "coordinates.js");
TROUPE_EMBED(troupe_web_dom_js, "dom.js");
TROUPE_EMBED(troupe_web_format_js, "format.js");
TROUPE_EMBED(troupe_web_job_js, "job.js");
TROUPE_EMBED(troupe_web_logs_js, "logs.js");
TROUPE_EMBED(troupe_web_main_js, "main.js");
TROUPE_EMBED(troupe_web_routes_js, "routes.js");
TROUPE_EMBED(troupe_web_run_js, "run.js");
TROUPE_EMBED(troupe_web_runs_js, "runs.js");
TROUPE_EMBED(troupe_web_training_js, "training.js");
TROUPE_EMBED(troupe_web_trials_js, "trials.js");
TROUPE_EMBED(troupe_web_tuning_js, "tuning.js");

namespace troupe {

const std::map<std::string_view, std::string_view>& dashboard_assets() {
  static const std::map<std::string_view, std::string_view> assets{
      {"chart.min.js", {troupe_web_library, troupe_web_library_end}},
      {"index.html", {troupe_web_index_html, troupe_web_index_html_end}},
      {"style.css", {troupe_web_style_css, troupe_web_style_css_end}},
      {"api.js", {troupe_web_api_js, troupe_web_api_js_end}},
      {"charts.js", {troupe_web_charts_js, troupe_web_charts_js_end}},
      {"cluster.js", {troupe_web_cluster_js, troupe_web_cluster_js_end}},
      {"compare.js", {troupe_web_compare_js, troupe_web_compare_js_end}},
      {"coordinates.js", {troupe_web_coordinates_js, troupe_web_coordinates_js_end}},
      {"dom.js", {troupe_web_dom_js, troupe_web_dom_js_end}},
      {"format.js", {troupe_web_format_js, troupe_web_format_js_end}},
      {"job.js", {troupe_web_job_js, troupe_web_job_js_end}},
      {"logs.js", {troupe_web_logs_js, troupe_web_logs_js_end}},
      {"main.js", {troupe_web_main_js, troupe_web_main_js_end}},
      {"routes.js", {troupe_web_routes_js, troupe_web_routes_js_end}},
      {"run.js", {troupe_web_run_js, troupe_web_run_js_end}},
      {"runs.js", {troupe_web_runs_js, troupe_web_runs_js_end}},
      {"training.js", {troupe_web_training_js, troupe_web_training_js_end}},
      {"trials.js", {troupe_web_trials_js, troupe_web_trials_js_end}},
      {"tuning.js", {troupe_web_tuning_js, troupe_web_tuning_js_end}},
  };
  return assets;
}

}  // namespace troupe
