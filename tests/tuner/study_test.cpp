#include "actors/tuner/study.hpp"

#include <nlohmann/json.hpp>

#include <cmath>
#include <numbers>
#include <set>

#include "actors/base/text.hpp"
#include "actors/experiment/constraint.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/tuner/ranking.hpp"
#include "messages/tuning.pb.h"
#include "tests/support/plain_search.hpp"
#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

using nlohmann::json;
using Numbers = std::vector<double>;
/// No values: the trial fails.
using Function = std::function<Numbers(const json& params)>;

json params_of(const pb::Trial& trial) {
  json params = json::object();
  for (const pb::Value& value : trial.point().values()) {
    params[value.name()] = json::parse(value.json());
  }
  return params;
}

Result<Submission> search_of(std::string_view tune, int seed = 0) {
  return TemporaryFolder().submission(
      fmt::format("seed: {}\njob: {{command: "
                  "'{{a}}{{b}}{{c}}{{x0}}{{x1}}{{x2}}{{x3}}{{x4}}{{x5}}'}}\ntune: {{{}}}",
                  seed, tune));
}

std::vector<pb::Trial> run_search(std::string_view tune, const Function& function, int seed = 0,
                                  std::size_t parallel = 1, bool forgetful = false) {
  const auto values_of = [&](const pb::Trial& trial) { return function(params_of(trial)); };
  return search_plainly(must(search_of(tune, seed)).request.spec(), values_of, parallel, forgetful)
      .trials;
}

json all_params(const std::vector<pb::Trial>& trials) {
  json all = json::array();
  std::ranges::transform(trials, std::back_inserter(all), params_of);
  return all;
}

double least(const std::vector<pb::Trial>& trials) {
  double best = HUGE_VAL;
  for (const pb::Trial& trial : trials) {
    best = std::min(best, trial.values().empty() ? best : trial.values(0));
  }
  return best;
}

double square(double x) { return x * x; }

Numbers bowl(const json& params) {
  return {square(params.value("a", 0.0) - 0.3) + square(params.value("b", 0.0) - 0.6)};
}

constexpr std::array searchers{"grid", "random", "sobol", "tpe", "gp"};
constexpr std::string_view unit_square =
    "metric: m, space: {a: {low: 0, high: 1}, b: {low: 0, high: 1}}";

double reference_function(const std::string& name, const json& constants, const Numbers& x) {
  using std::numbers::pi;
  if (name == "branin") {
    return square(x[1] - 5.1 / (4 * pi * pi) * x[0] * x[0] + 5 / pi * x[0] - 6) +
           10 * (1 - 1 / (8 * pi)) * std::cos(x[0]) + 10;
  }
  const auto sum = [](std::size_t count, const std::function<double(std::size_t)>& term) {
    double total = 0;
    for (std::size_t i = 0; i < count; ++i) {
      total += term(i);
    }
    return total;
  };
  if (name == "hartmann6") {
    return -sum(4, [&](std::size_t i) {
      return constants["H_ALPHA"][i].get<double>() * std::exp(-sum(6, [&](std::size_t j) {
               return constants["H_A"][i][j].get<double>() *
                      square(x[j] - constants["H_P"][i][j].get<double>());
             }));
    });
  }
  if (name == "rosenbrock4") {
    return sum(
        3, [&](std::size_t i) { return 100 * square(x[i + 1] - x[i] * x[i]) + square(1 - x[i]); });
  }
  if (name == "ackley5_shifted") {
    const auto moved = [&](std::size_t i) { return x[i] - constants["ACK_S"][i].get<double>(); };
    return 20 + std::numbers::e -
           20 * std::exp(-0.2 *
                         std::sqrt(sum(5, [&](std::size_t i) { return square(moved(i)); }) / 5)) -
           std::exp(sum(5, [&](std::size_t i) { return std::cos(2 * pi * moved(i)); }) / 5);
  }
  return sum(
      5, [&](std::size_t i) { return (square(x[i] * x[i]) - 16 * x[i] * x[i] + 5 * x[i]) / 2; });
}

TEST_CASE("the default searcher beats Optuna's TPE on each function, and its GP over all") {
  const json reference =
      json::parse(must(read_file(tests_folder() / "reference/tuner-quality.json", 1 << 20)));
  double ours = 0;
  double theirs = 0;
  for (const auto& entry : reference["functions"].items()) {
    const json& function = entry.value();
    const double minimum = function["minimum"];
    json space;
    for (const json& axis : function["space"]) {
      space[axis["name"].get<std::string>()] = {{"low", axis["low"]}, {"high", axis["high"]}};
    }
    const auto value = [&](const Numbers& x) {
      return reference_function(entry.key(), function["constants"], x);
    };
    REQUIRE(value(function["argmin"]) == doctest::Approx(minimum).epsilon(1e-4));
    Numbers regrets;
    for (const int seed : reference["seeds"]) {
      const auto at = [&](const json& params) {
        return Numbers{value(Numbers(params.begin(), params.end()))};
      };
      regrets.push_back(
          least(run_search("metric: m, trials: 100, space: " + space.dump(), at, seed)) - minimum);
    }
    std::ranges::sort(regrets);
    const double median = (regrets[9] + regrets[10]) / 2;
    MESSAGE(entry.key(), ": median regret ", median);
    CHECK(median < function["results"]["tpe"]["median"].get<double>() - minimum);
    ours += std::log(std::max(median, 1e-3));
    theirs += std::log(std::max(function["results"]["gp"]["median"].get<double>() - minimum, 1e-3));
  }
  CHECK(ours <= theirs);
}

TEST_CASE("a finite space is used up without a repeat, in parallel too") {
  for (const char* searcher : searchers) {
    INFO(searcher);
    const auto trials = run_search(
        fmt::format(
            "searcher: {}, metric: m, trials: 500, constraints: 'a * 2 != 8 or c == \"x\"', "
            "enqueue: [{{a: 5}}], space: {{a: {{low: 1, high: 6, type: int, log: true}}, c: "
            "[x, y], b: {{low: 0, high: 1, step: 0.25, when: {{c: y}}}}}}",
            searcher),
        bowl, 1, 4);
    const json all = all_params(trials);
    CHECK(all[0]["a"] == 5);
    CHECK(all.size() == 6 + 5 * 5);
    CHECK(std::set<json>(all.begin(), all.end()).size() == all.size());
    CHECK(std::ranges::all_of(
        all, [](const json& one) { return one.contains("b") == (one["c"] == "y"); }));
  }
}

TEST_CASE("a seed fixes the sequence, however often the tuner restarts") {
  for (const char* searcher : std::span(searchers).subspan(1)) {
    INFO(searcher);
    const std::string tune = fmt::format("searcher: {}, trials: 30, {}", searcher, unit_square);
    const json sequence = all_params(run_search(tune, bowl, 3));
    CHECK(sequence.size() == 30);
    CHECK(sequence == all_params(run_search(tune, bowl, 3, 1, true)));
    CHECK(sequence != all_params(run_search(tune, bowl, 4)));
  }
}

TEST_CASE("Sobol points fill each strip of a logarithmic range") {
  std::set<int> decades;
  for (const json& one : all_params(run_search(
           "searcher: sobol, trials: 8, metric: m, space: {a: {low: 1e-8, high: 1, log: true}}",
           bowl))) {
    decades.insert(static_cast<int>(std::floor(std::log10(one["a"].get<double>()))));
  }
  CHECK(decades.size() == 8);
}

TEST_CASE("models keep away from failures, and from trials that are running") {
  const auto half_fails = [](const json& params) {
    return params["a"] > 0.45 ? Numbers() : bowl(params);
  };
  for (const char* searcher : {"tpe", "gp"}) {
    INFO(searcher);
    const auto trials = run_search(
        fmt::format("searcher: {}, trials: 60, {}", searcher, unit_square), half_fails, 0, 4);
    CHECK(least(trials) < 2e-3);
    CHECK(std::ranges::count(std::span(trials).subspan(20), pb::Run::FAILED, &pb::Trial::status) <
          12);
    const json all = all_params(trials);
    for (std::size_t i = 11; i < 16; ++i) {
      CHECK(std::abs(all[i]["a"].get<double>() - all[i - 1]["a"].get<double>()) +
                std::abs(all[i]["b"].get<double>() - all[i - 1]["b"].get<double>()) >
            1e-3);
    }
  }
}

TEST_CASE("several objectives spread along their front, and importance finds what matters") {
  const char* tune =
      "trials: 60, metric: [m, {name: n, goal: maximize}], space: {a: {low: 0, high: 1}, b: {low: "
      "0, high: 1}}";
  const auto trials = run_search(tune, [](const json& params) {
    return Numbers{params["a"],
                   params["a"].get<double>() - square(params["b"].get<double>() - 0.5)};
  });
  const auto front = pareto_front(must(search_of(tune)).request.spec().experiment().tune(), trials);
  REQUIRE(front.size() > 10);
  CHECK(front.front()->values(0) < 0.1);
  CHECK(front.back()->values(1) > 0.9);
  for (std::size_t i = 1; i < front.size(); ++i) {
    CHECK(front[i]->values(1) > front[i - 1]->values(1));
  }
  const auto shares = importance(trials);
  CHECK(shares.at(0).first == "a");
  CHECK(shares.at(0).second > 0.8);
}

TEST_CASE("the median and halving rules") {
  const auto stops = [](const char* type, const Numbers& losses) {
    std::vector<Curve> all;
    for (const double level : {1, 2, 3, 4, 5}) {
      all.push_back({{1, 2, 3}, {level + 2, level + 1, level}});
    }
    all.push_back({Numbers{1, 2, 3}, losses});
    all.back().steps.resize(losses.size());
    pb::Part part;
    part.set_type(type);
    pb::HalvingParams thirds;
    thirds.set_factor(3);
    part.set_params(part.type() == "asha" ? thirds.SerializeAsString() : "");
    return must(parts().make<EarlyStop>(part))->stops(all.back(), losses.size() - 1, all);
  };
  CHECK_FALSE(stops("median", {5}));
  CHECK(stops("median", {5.1}));
  CHECK(stops("median", {5, 4.6}));
  CHECK_FALSE(stops("median", {4, 9}));
  CHECK_FALSE(stops("asha", {4}));
  CHECK(stops("asha", {4.1}));
  CHECK_FALSE(stops("asha", {4, 9}));
  CHECK(stops("asha", {4, 3, 2.1}));
}

TEST_CASE("constraints compute as Python does") {
  const std::vector<std::string> names{"a", "net.kind", "absent"};
  const auto holds = [&](const char* text) {
    return must(Constraint::parse(text, names)).holds([](std::size_t index) {
      return index == 2 ? std::nullopt : std::optional(index == 0 ? Constraint::Value(7.0) : "cnn");
    });
  };
  for (const char* text :
       {"1 + a * 2 == 15", "-a // 2 == -4", "-a % 4 == 1", "-2 ** 2 == -4", "2 ** 3 ** 2 == 512",
        "a - 2 - 1 == 4", "not a < 3 and net.kind == 'cnn'", "absent > 1", "a >= 7e0"}) {
    CHECK_MESSAGE(holds(text), text);
  }
  for (const char* text : {"a < 7", "net.kind != \"cnn\"", "not (a > 1 or false)", "a == '7'"}) {
    CHECK_FALSE_MESSAGE(holds(text), text);
  }
}

TEST_CASE("a bad search is refused") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"space: {a: {low: 1, high: 0}}", "'low' is above 'high'"},
      {"space: {a: {low: 1, high: 1}}", "the range is empty"},
      {"space: {a: []}", "give either 'choices'"},
      {"space: {a: [1, 1]}", "among its choices twice"},
      {"space: {a: {low: 0, high: 1, log: true}}", "'low' must be above 0"},
      {"space: {a: {low: 0, high: 1}}", "needs 'trials' or 'time'"},
      {"space: {a: {low: 0, high: 1}}, searcher: grid", "a grid needs"},
      {"space: {a: [1], lr: [1]}", "tune.space.lr: nothing uses it"},
      {"space: {a: [1, 2]}, constraints: [a > 0, a > 5]", "'a > 5' rules out 2 of 2"},
      {"space: {a: [1, 2]}, constraints: d > 0", "'d' is not in the space"},
      {"space: {a: [1, 2]}, constraints: 0 < a < 2", "write a < b < c as"},
      {"space: {a: [1, 2]}, enqueue: [{a: 3}]", "3 is not a value that a can take"},
      {"space: {a: {choices: [1], when: {b: 1}}, b: [1]}", "must be written earlier"},
      {"space: {a: [1]}, run_best: {seed: 3}", "'seed' cannot be overridden"},
      {"space: {a: [1]}, run_best: {job.nodse: 3}", "did you mean 'nodes'"},
      {"space: {a: [1]}, early_stop: sha", "did you mean 'asha'"},
  };
  for (const auto& [text, message] : cases) {
    CHECK_MENTIONS(error_of(search_of("metric: m, " + text)), message);
  }
  CHECK_MENTIONS(error_of(search_of("space: {a: [1]}, run_best: true")), "tune.metric: missing");
  CHECK_MENTIONS(error_of(search_of("space: {a: [1]}, metric: {name: m, pattern: x}")),
                 "needs a group");
  CHECK_MENTIONS(error_of(search_of("space: {a: [1]}, metric: {name: m, rank: 1}")), "has 1 rank");
}

}  // namespace
}  // namespace troupe::testing
