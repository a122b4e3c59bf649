#include "apps/dashboard/run_facts.hpp"

#include <nlohmann/json.hpp>

#include <cmath>
#include "actors/base/hash.hpp"
#include "actors/experiment/settings.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/tuner/ranking.hpp"

namespace troupe {
namespace {

/// The key that this one is hidden under, or nothing.
std::string hidden_under(const std::string& key) {
  if (const std::size_t inner = key.find(".env."); inner != std::string::npos) {
    return key.substr(0, inner) + ".env";
  }
  for (const std::string outer : {"env", "setup", "pool.params", "tune.run_best", "tune.points"}) {
    if (key == outer || key.starts_with(outer + '.')) {
      return outer;
    }
  }
  return "";
}

void add_results_of_search(Json& results, const pb::Tune& tune, const Trials& trials) {
  const std::vector<const pb::Trial*> ranked = rank_trials(tune, trials.searched());
  for (int i = 0; !ranked.empty() && i < std::min(tune.metric_size(), ranked[0]->values_size());
       ++i) {
    results[tune.metric(i).name()] = ranked[0]->values(i);
  }
}

void add_results_of_training(Json& results, const pb::TrainResult& train) {
  if (train.totals().has_reward()) {
    results["reward"] = train.totals().reward();
  }
  if (train.totals().validation().has_reward()) {
    results["validation"] = train.totals().validation().reward();
  }
  for (const pb::Figure& figure : train.report()) {
    results[figure.name()] = figure.value();
  }
}

}  // namespace

Json results_of(const pb::Run& run, const Trials& trials) {
  Json results = Json::object();
  if (is_search(run.spec())) {
    add_results_of_search(results, run.spec().experiment().tune(), trials);
  } else if (run.spec().experiment().has_job()) {
    std::map<std::string, double> figures(run.job().recorded().begin(), run.job().recorded().end());
    figures.insert(run.job().context().metrics().begin(), run.job().context().metrics().end());
    results = figures;
  } else if (run.spec().experiment().has_actor()) {
    const Json returned = Json::parse(run.actor_result(), nullptr, false);
    for (auto field = returned.begin(); returned.is_object() && field != returned.end(); ++field) {
      if (field->is_number()) {
        results[field.key()] = *field;
      }
    }
  } else {
    add_results_of_training(results, run.train());
  }
  for (Json& value : results) {
    if (const double figure = value; !std::isfinite(figure)) {
      const char* infinity = figure > 0 ? "Infinity" : "-Infinity";
      value = std::isnan(figure) ? "NaN" : infinity;
    }
  }
  return results;
}

Json settings_of(const pb::Run& run, const Registry& registry) {
  // Without it, a short secret could be found by trying.
  static const std::string salt = random_bytes(32);
  constexpr std::size_t word_bytes = 8;
  Json shown = Json::object();
  std::map<std::string, std::string> hidden;
  for (const auto& [key, value] : list_settings(run.spec().experiment(), registry)) {
    if (const std::string outer = hidden_under(key); outer.empty()) {
      shown[key] = Json::parse(value, nullptr, false);
    } else {
      hidden[outer] = to_hex(sha256({salt, hidden[outer], key, "=", value}).substr(0, word_bytes));
    }
  }
  return {{"settings", std::move(shown)}, {"hidden", hidden}};
}

}  // namespace troupe
