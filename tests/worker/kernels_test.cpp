#include "actors/worker/kernels/kernels.hpp"

#include <hwy/targets.h>

#include <cmath>
#include <numbers>

#include "actors/base/hash.hpp"
#include "actors/worker/kernels/instruction_set.hpp"
#include "actors/worker/kernels/population.hpp"
#include "tests/support/plain_training.hpp"

namespace troupe::testing {
namespace {

std::vector<float> normals(std::size_t count, float scale) {
  std::vector<float> values(count);
  noise::add_initial(7, 0, scale, values);
  return values;
}

Parameters around(const std::vector<float>& center, float sigma) {
  return {0, std::make_shared<std::vector<float>>(center), sigma};
}

std::vector<float> candidate(const Population& population, std::size_t index,
                             std::size_t dimension) {
  std::vector<float> values(dimension);
  population.fill(index, 0, values);
  return values;
}

double dot(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    sum += static_cast<double>(a[i]) * b[i];
  }
  return sum;
}

// The hashes are also what keeps a stored run's future the same in every release.
TEST_CASE("every Highway target trains to the same pinned bits") {
  const std::string small = "objective: {type: rosenbrock, params: {dimension: 70}}, strategy: ";
  const std::vector<std::pair<std::string, std::string>> runs{
      {"objective: {type: sphere, params: {dimension: 9001}}, shaping: none, optimizer: sgd",
       "d4d93f7a923b9076"},
      {"objective: {type: rastrigin, params: {dimension: 4133}}, shaping: standardize",
       "c7005b8126d5674d"},
      {"objective: {type: rosenbrock, params: {dimension: 2050}}, shaping: standardize, "
       "optimizer: {type: sgd, params: {momentum: 0.9}}",
       "b6b7e346f775f115"},
      {"objective: {type: rastrigin, params: {dimension: 3}}, sigma: 1e7", "f6db2f0aa66e7761"},
      {"objective: {type: cartpole, params: {hidden: [7, 5], episodes: 3}}, sigma: 0.5, shaping: "
       "none",
       "29eae321ce596227"},
      {small + "{params: {differences: forward, top_directions: 9}}", "45a73dd0e0be47e2"},
      {small + "{params: {estimator: linear, scale_by_initial: true}}", "f0d1f76cac81c6fd"},
      {small + "{params: {estimator: ridge, weight_decay: 1}}", "e5e3985428987439"},
      {small + "{params: {estimator: lasso}}", "11c09c0c6680b2af"},
      {small + "{params: {trust_region: {}}}", "41919cb6b96b6c10"},
      {small + "snes", "cdeefb88fbf13222"},
      {small + "cma_es", "099ac864c69ee4e8"},
      {small + "{type: cma_es, params: {covariance: diagonal}}", "cdaf2cbe389356b5"},
  };
  using enum kernels::InstructionSet;
  for (const kernels::InstructionSet set : {baseline, sse4, avx2, avx512}) {
    INFO(static_cast<int>(set));
    kernels::instruction_set() = std::min(set, kernels::best_instruction_set());
    for (const auto& [settings, hash] : runs) {
      const auto experiment = experiment_from(
          fmt::format("{{seed: 3, train: {{generations: 12, population: 22, {}}}}}", settings));
      CHECK(to_hex(sha256({bytes_of(train_plainly(experiment))})).substr(0, 16) == hash);
    }
  }
}

#ifdef __x86_64__
TEST_CASE("the kernels use the instruction set that Highway would choose") {
  using enum kernels::InstructionSet;
  const std::int64_t supported = hwy::SupportedTargets();
  for (const auto& [set, target] :
       {std::pair{sse4, HWY_SSE4}, {avx2, HWY_AVX2}, {avx512, HWY_AVX3}}) {
    CHECK((kernels::instruction_set() >= set) == ((supported & target) != 0));
  }
}
#endif

TEST_CASE("an update gives the same bits on any number of threads") {
  for (const char* optimizer : {"adam", "{type: sgd, params: {momentum: 0.9}}"}) {
    const auto experiment =
        experiment_from(fmt::format("train: {{generations: 2, population: 4, optimizer: {}, "
                                    "objective: {{type: sphere, params: {{dimension: 800001}}}}}}",
                                    optimizer));
    PlainTraining shared(experiment);
    shared.step(3);
    shared.step(3);
    CHECK(*shared.model.parameters().values == train_plainly(experiment));
  }
}

TEST_CASE("the noise is standard normal") {
  double sum = 0;
  double squares = 0;
  double fourths = 0;
  double neighbours = 0;
  for (std::size_t i = 0; i < noise::table_size; ++i) {
    const double z = noise::table()[i] * static_cast<double>(noise::unit);
    sum += z;
    squares += z * z;
    fourths += z * z * z * z;
    neighbours += z * noise::table()[i + 1] * noise::unit;
  }
  CHECK(sum == 0);
  CHECK(squares / noise::table_size == doctest::Approx(1).epsilon(1e-5));
  CHECK(fourths / noise::table_size == doctest::Approx(3).epsilon(1e-3));
  CHECK(std::abs(neighbours / noise::table_size) < 0.004);
}

TEST_CASE("a pair mirrors one perturbation, which the update finds again") {
  constexpr std::size_t dimension = 10'000;
  const Parameters zeros = around(std::vector<float>(dimension), 1);
  const Population population({zeros, 1, 5}, 0, 4);
  const auto plus = candidate(population, 2, dimension);
  CHECK(dot(plus, candidate(population, 3, dimension)) == -dot(plus, plus));
  CHECK(population.seed(2) == population.seed(3));
  CHECK(population.seed(1) != population.seed(2));
  for (const Population& other : {Population({zeros, 1, 5}, 0, 1), Population({zeros, 1, 6}, 2, 1),
                                  Population({zeros, 2, 5}, 2, 1)}) {
    CHECK(std::abs(dot(plus, candidate(other, 0, dimension))) < 0.05 * dimension);
  }

  std::vector<float> piece(200);
  population.fill(2, 4000, piece);
  CHECK(std::ranges::equal(piece, std::span(plus).subspan(4000, 200)));
  std::vector<float> combined(dimension);
  NoiseDirections(1).combine(5, std::vector<float>{0, 1, 0, 0, 0}, 0, combined);
  CHECK(combined == plus);
}

TEST_CASE("the test functions match their formulas") {
  for (const std::size_t dimension : {2, 63, 64, 65, 2048, 2049, 5000}) {
    const std::vector<float> x = normals(dimension, 2);
    std::map<std::string, double> expected;
    for (std::size_t i = 0; i < dimension; ++i) {
      const double v = x[i];
      expected["sphere"] -= v * v;
      expected["rastrigin"] -= v * v + 10 - 10 * std::cos(2 * std::numbers::pi * v);
      expected["rosenbrock"] -=
          i + 1 < dimension ? 100 * std::pow(x[i + 1] - v * v, 2) + std::pow(1 - v, 2) : 0;
    }
    for (const auto& [name, value] : expected) {
      const auto experiment = experiment_from(fmt::format(
          "train: {{objective: {{type: {}, params: {{dimension: {}}}}}}}", name, dimension));
      Rewards rewards;
      must(parts().make<Objective>(experiment.train().objective()))
          ->evaluate(Population({around(x, 0), 0, 0}, 0, 1), rewards);
      CHECK_MESSAGE(must(rewards.at(0)) == doctest::Approx(value).epsilon(3e-6), name, " ",
                    dimension);
    }
  }
}

TEST_CASE("a CartPole episode does not depend on its neighbours") {
  const auto experiment =
      experiment_from("train: {objective: {type: cartpole, params: {hidden: [8], episodes: 2}}}");
  const auto objective = must(parts().make<Objective>(experiment.train().objective()));
  const Parameters center = around(normals(objective->dimension(), 0.5F), 1);
  Rewards together;
  Rewards alone;
  objective->evaluate(Population({center, 1, 0}, 0, 50), together);
  for (std::size_t i = 0; i < 50; ++i) {
    objective->evaluate(Population({center, 1, 0}, i, 1), alone);
    CHECK(must(alone.at(i)) == must(together.at(i)));
  }
}

}  // namespace
}  // namespace troupe::testing
