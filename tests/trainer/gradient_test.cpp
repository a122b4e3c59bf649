#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "actors/trainer/rewards.hpp"
#include "tests/support/plain_training.hpp"

namespace troupe::testing {
namespace {

using Floats = std::vector<float>;
using Doubles = std::vector<double>;
constexpr double failed = std::numeric_limits<double>::quiet_NaN();

/// The same directions in every generation, given in place of the noise.
struct ListedDirections : Directions {
  explicit ListedDirections(std::vector<Doubles> listed) : rows(std::move(listed)) {}

  void combine(std::uint64_t /*generation*/, std::span<const float> weights, std::size_t offset,
               std::span<float> out) const override {
    std::ranges::fill(out, 0.0F);
    for (std::size_t k = 0; k < weights.size(); ++k) {
      for (std::size_t i = 0; i < out.size(); ++i) {
        out[i] += weights[k] * static_cast<float>(rows[k][offset + i]);
      }
    }
  }

  void read(std::uint64_t /*generation*/, std::size_t index, std::span<double> out) const override {
    std::ranges::copy(rows[index], out.begin());
  }

  std::vector<Doubles> rows;
};

/// A model whose generations are drawn along the axes, or along given directions.
struct Stepper {
  Stepper(const Floats& start, std::string_view settings)
      : model(model_at(experiment_from(fmt::format(
                           "train: {{objective: {{type: sphere, params: {{dimension: {}}}}}, {}}}",
                           start.size(), settings)),
                       start)),
        directions(std::vector(start.size(), Doubles(start.size()))) {
    for (std::size_t i = 0; i < start.size(); ++i) {
      directions.rows[i][i] = 1;
    }
  }

  Floats step(const Doubles& rewards) {
    if (enough_survive(rewards, model.parameters().antithetic)) {
      must(model.apply(update_for(model, rewards), directions));
    }
    return *model.parameters().values;
  }

  Model model;
  ListedDirections directions;
};

Floats gradient_of(const Doubles& rewards, std::string_view shaping, double sigma = 1) {
  return Stepper(Floats(rewards.size() / 2),
                 fmt::format("shaping: {}, sigma: {}, optimizer: {{type: sgd, params: {{lr: 1}}}}",
                             shaping, sigma))
      .step(rewards);
}

std::string settings_for(const nlohmann::json& options) {
  nlohmann::json optimizer{{"lr", options["step_size"]}};
  for (const char* key : {"momentum", "beta1", "beta2", "epsilon"}) {
    if (options.contains(key)) {
      optimizer[key] = options[key];
    }
  }
  nlohmann::json strategy{
      {"estimator", options["gradient"]},
      {"differences", options["estimator_type"] == "antithetic" ? "antithetic" : "forward"},
      {"top_directions", options.value("num_top_directions", 0)}};
  if (options.contains("alpha")) {
    strategy["alpha"] = options["alpha"];
  }
  return fmt::format(
      "sigma: {}, shaping: {}, optimizer: {{type: {}, params: {}}}, strategy: {{params: {}}}",
      options["sigma"].dump(), options["normalize"] ? "standardize" : "none",
      options["ascent"] == "adam" ? "adam" : "sgd", optimizer.dump(), strategy.dump());
}

void replay(const nlohmann::json& reference) {
  Stepper stepper(reference["theta0"], settings_for(reference["options"]));
  const std::size_t width = stepper.model.parameters().antithetic ? 2 : 1;
  for (const nlohmann::json& step : reference["steps"]) {
    Doubles rewards;
    stepper.directions.rows.clear();
    for (std::size_t row = 0; row < step["rewards"].size(); ++row) {
      rewards.push_back(step["rewards"][row].is_null() ? failed
                                                       : step["rewards"][row].get<double>());
      if (row % width == 0) {
        for (double& value : stepper.directions.rows.emplace_back(step["perturbations"][row])) {
          value /= reference["options"]["sigma"].get<double>();
        }
      }
    }
    CHECK(enough_survive(rewards, width == 2) != step["expected_skipped"].get<bool>());
    const Floats theta = stepper.step(rewards);
    for (std::size_t i = 0; i < theta.size(); ++i) {
      CHECK(std::abs(theta[i] - step["expected_theta"][i].get<double>()) <=
            reference["tolerance"].get<double>());
    }
  }
}

TEST_CASE("every reference step of ml-compiler-opt") {
  const auto file =
      nlohmann::json::parse(must(read_file(tests_folder() / "reference/es-steps.json", 1 << 20)));
  CHECK(file["cases"].size() == 20);
  for (const nlohmann::json& reference : file["cases"]) {
    INFO(reference["name"].get<std::string>());
    replay(reference);
  }
}

TEST_CASE("ranks are centred, and ties share theirs") {
  // Ranks 3, 0, 1.5 and 1.5 out of 3, over 4 evaluations.
  CHECK(gradient_of({1e9, -7, 2, 2}, "rank") == Floats{0.25F, 0});
  CHECK(gradient_of({1, 2, 4, 3}, "rank", 1.0 / 12) == Floats{-1, 1});
  CHECK(weights_by_rank(Doubles{5, 9, 5, 1}, Doubles{8, 4, 2, 1}) == Doubles{3, 8, 3, 1});
}

TEST_CASE("a rank counts the lesser rewards, however they are spread") {
  constexpr double largest = std::numeric_limits<double>::max();
  for (const double scale : {1.0, 5e-324, largest / 64}) {
    for (const double outlier : {0.0, -largest, largest}) {
      Doubles rewards{outlier};
      for (int i = 0; i < 200; ++i) {
        rewards.push_back(scale * (i * 37 % 101 - 50));
      }
      Survivors ranked(rewards, false);
      ranked.shape(pb::Train::RANK);
      Doubles expected(rewards.size());
      std::ranges::transform(rewards, expected.begin(), [&](double own) {
        const auto lesser = std::ranges::count_if(rewards, [&](double x) { return x < own; });
        return static_cast<double>(2 * lesser + std::ranges::count(rewards, own) - 1) / 400 - 0.5;
      });
      CHECK(ranked.values == expected);
    }
  }
}

TEST_CASE("equal rewards move nothing, whatever the estimator and the shaping") {
  for (const char* params : {"{}", "{differences: forward}", "{estimator: linear}",
                             "{estimator: lasso, differences: forward}", "{trust_region: {}}"}) {
    for (const char* shaping : {"rank", "standardize", "none"}) {
      for (const double reward : {0.0, 0.1, -1e308}) {
        INFO(std::string(params), std::string(shaping), reward);
        Stepper stepper(Floats(6, 1),
                        fmt::format("shaping: {}, strategy: {{params: {}}}", shaping, params));
        CHECK(stepper.step(Doubles(6, reward)) == Floats(6, 1));
      }
    }
  }
}

TEST_CASE("a failure drops its whole pair, and too many drop the generation") {
  CHECK(gradient_of({5, 1, 1e9, failed}, "none") == Floats{2, 0});
  CHECK(gradient_of({5, 1, failed, 1e9}, "rank") == Floats{0.5F, 0});
  CHECK(enough_survive(Doubles{1, 0, 1, 0, failed, 0, failed, 0, failed, 0}, true));
  CHECK(!enough_survive(Doubles{1, 0, failed, 0, failed, 0}, true));

  const pb::GenerationMetrics metrics = summarize(0, Doubles{1, 3, failed, 8});
  CHECK(metrics.reward_mean() == 4);
  CHECK(metrics.failed() == 1);
}

TEST_CASE("a huge penalty standardizes like any other") {
  CHECK(gradient_of({-1.7e308, 0, 0, 0}, "standardize")[0] ==
        doctest::Approx(gradient_of({-1, 0, 0, 0}, "standardize")[0]));
}

TEST_CASE("a linear fit with too few directions takes the shortest gradient") {
  Stepper stepper(Floats(3),
                  "sigma: 1, shaping: none, optimizer: {type: sgd, params: {lr: 1}}, "
                  "strategy: {params: {estimator: linear, differences: forward}}");
  const Floats theta = stepper.step({3, 1});
  CHECK(theta[0] == doctest::Approx(1));
  CHECK(theta[1] == doctest::Approx(-1));
  CHECK(theta[2] == doctest::Approx(0));
}

TEST_CASE("weight decay shrinks the parameters by the learning rate, apart from the optimizer") {
  Stepper stepper({8, -4},
                  "optimizer: {params: {lr: 0.5}}, strategy: {params: {weight_decay: 0.5}}");
  CHECK(stepper.step({1, 1, 1, 1}) == Floats{6, -3});
}

TEST_CASE("a pretrained start scales perturbations and the gradient, for the whole run") {
  Stepper stepper({-3, 0},
                  "sigma: 1, shaping: none, optimizer: {type: sgd, params: {lr: 1}}, "
                  "strategy: {params: {scale_by_initial: true, scale_epsilon: 0.5}}");
  CHECK(stepper.step({4, 0, 4, 0}) == Floats{0.5F, 0.5F});
  CHECK(*stepper.model.parameters().spread == Floats{3.5F, 0.5F});
}

TEST_CASE("a trust region") {
  Stepper stepper(Floats(1),
                  "sigma: 1, shaping: none, strategy: {params: {trust_region: "
                  "{sub_termination: 1e-9, subproblem_maxiter: 100}}}");
  // Generations with this mean, a slope of 1 and no curvature.
  const auto step = [&](double mean) { return stepper.step({mean + 1, mean - 1})[0]; };
  CHECK(step(10) == doctest::Approx(1));
  SUBCASE("grows after a gain") { CHECK(step(11) == doctest::Approx(2.1)); }
  SUBCASE("stays after a small loss") { CHECK(step(9) == doctest::Approx(2)); }
  SUBCASE("shrinks after a large one") { CHECK(step(4) == doctest::Approx(1.9)); }
  SUBCASE("goes back after a collapse, and averages the two estimates of that point") {
    CHECK(step(-1) == 0);
    // A slope of -3 and the earlier 1 make -1, and the means make -15.
    CHECK(stepper.step({-43, -37})[0] == doctest::Approx(-0.75));
    CHECK(step(-16) == doctest::Approx(0));
  }
  SUBCASE("keeps its least radius") {
    for (int rejection = 0; rejection < 20; ++rejection) {
      CHECK(step(-100) == 0);
      step(10);
    }
    CHECK(stepper.model.parameters().values->front() == doctest::Approx(0.1));
  }
  SUBCASE("stops at the top of a model that curves down") {
    // g = (1 + 0) / 2, and H = (2 * 4 * 1 - 2 * 4 * 4) / 4 = -6.
    stepper.directions.rows = {{1}, {2}};
    CHECK(stepper.step({25, 23, 16, 16})[0] == doctest::Approx(1 + 0.5 / 6));
  }
}

}  // namespace
}  // namespace troupe::testing
