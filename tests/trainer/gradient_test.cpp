#include "actors/trainer/gradient.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "tests/support/support.hpp"
#include "troupe/optimizer.hpp"

namespace troupe::testing {
namespace {

using Weights = std::vector<float>;
constexpr double failed = std::numeric_limits<double>::quiet_NaN();

Weights weights_of(const std::vector<double>& rewards, pb::Train::Shaping shaping,
                   double sigma = 1) {
  return pair_weights(rewards, shaping, sigma).value_or(Weights());
}

std::unique_ptr<Optimizer> optimizer_for(const nlohmann::json& options) {
  nlohmann::json params{{"lr", options["step_size"]}};
  for (const char* key : {"momentum", "beta1", "beta2", "epsilon"}) {
    if (options.contains(key)) {
      params[key] = options[key];
    }
  }
  const pb::Experiment experiment = experiment_from(
      fmt::format("train: {{objective: cartpole, optimizer: {{type: {}, params: {}}}}}",
                  options["ascent"] == "adam" ? "adam" : "sgd", params.dump()));
  return must(parts().make<Optimizer>(experiment.train().optimizer()));
}

void replay(const nlohmann::json& reference) {
  const nlohmann::json& options = reference["options"];
  const double sigma = options["sigma"];
  const auto optimizer = optimizer_for(options);
  auto theta = reference["theta0"].get<std::vector<float>>();
  for (const nlohmann::json& step : reference["steps"]) {
    const Weights weights = weights_of(
        step["rewards"], options["normalize"] ? pb::Train::STANDARDIZE : pb::Train::NONE, sigma);
    std::vector<float> gradient(theta.size());
    for (std::size_t pair = 0; pair < weights.size(); ++pair) {
      for (std::size_t i = 0; i < theta.size(); ++i) {
        gradient[i] += weights[pair] *
                       static_cast<float>(step["perturbations"][2 * pair][i].get<double>() / sigma);
      }
    }
    optimizer->step(theta, gradient, optimizer->base());
    for (std::size_t i = 0; i < theta.size(); ++i) {
      CHECK(std::abs(theta[i] - step["expected_theta"][i].get<double>()) <=
            reference["tolerance"].get<double>());
    }
  }
}

TEST_CASE("the antithetic Monte Carlo steps of ml-compiler-opt") {
  const auto file =
      nlohmann::json::parse(must(read_file(tests_folder() / "reference/es-steps.json", 1 << 20)));
  int replayed = 0;
  for (const nlohmann::json& reference : file["cases"]) {
    const nlohmann::json& options = reference["options"];
    if (options["gradient"] == "monte_carlo" && options["estimator_type"] == "antithetic" &&
        options["num_top_directions"] == 0) {
      INFO(reference["name"].get<std::string>());
      replay(reference);
      ++replayed;
    }
  }
  CHECK(replayed == 4);
}

TEST_CASE("ranks are centred, and ties share theirs") {
  // Ranks 3, 0, 1.5 and 1.5 out of 3, over 4 evaluations.
  CHECK(weights_of({1e9, -7, 2, 2}, pb::Train::RANK) == Weights{0.25F, 0});
  CHECK(weights_of({1, 2, 4, 3}, pb::Train::RANK, 1.0 / 12) == Weights{-1, 1});
}

TEST_CASE("equal rewards give a zero gradient under every shaping") {
  for (const auto shaping : {pb::Train::RANK, pb::Train::STANDARDIZE, pb::Train::NONE}) {
    for (const double reward : {0.0, 0.1, -1e308}) {
      CHECK(weights_of(std::vector(6, reward), shaping) == Weights(3, 0));
    }
  }
}

TEST_CASE("a failure drops its whole pair, and too many drop the generation") {
  CHECK(weights_of({5, 1, 1e9, failed}, pb::Train::NONE) == Weights{2, 0});
  CHECK(weights_of({5, 1, failed, 1e9}, pb::Train::RANK) == Weights{0.5F, 0});
  CHECK(weights_of({1, 0, 1, 0, failed, 0, failed, 0, failed, 0}, pb::Train::NONE).size() == 5);
  CHECK(weights_of({1, 0, failed, 0, failed, 0}, pb::Train::NONE).empty());

  const pb::GenerationMetrics metrics = summarize(0, std::vector<double>{1, 3, failed, 8});
  CHECK(metrics.reward_mean() == 4);
  CHECK(metrics.failed() == 1);
}

TEST_CASE("a huge penalty standardizes like any other") {
  CHECK(weights_of({-1.7e308, 0, 0, 0}, pb::Train::STANDARDIZE)[0] ==
        doctest::Approx(weights_of({-1, 0, 0, 0}, pb::Train::STANDARDIZE)[0]));
}

}  // namespace
}  // namespace troupe::testing
