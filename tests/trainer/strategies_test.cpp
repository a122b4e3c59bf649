#include <algorithm>
#include <cmath>

#include "actors/base/portable_math.hpp"
#include "tests/support/plain_training.hpp"

namespace troupe::testing {
namespace {

PlainTraining training(std::string_view objective, std::size_t dimension, std::string_view settings,
                       std::uint64_t seed = 1) {
  return PlainTraining(experiment_from(
      fmt::format("{{seed: {}, train: {{objective: {{type: {}, params: {{dimension: {}}}}}, {}}}}}",
                  seed, objective, dimension, settings)));
}

/// How many evaluations it takes for one to cost less than `goal`, or more than `limit`.
std::size_t evaluations_to(double goal, PlainTraining run, std::size_t limit) {
  std::size_t count = 0;
  for (double best = -1e300; best <= -goal && count <= limit;) {
    best = std::ranges::max(run.step());
    count += run.experiment.train().population();
  }
  return count;
}

/// Coordinate i counts 1000^(i / (n - 1)) times as much as the first.
struct Ellipsoid : Objective {
  [[nodiscard]] std::size_t dimension() const override { return 20; }
  void evaluate(const Candidates& candidates, Rewards& rewards) override {
    std::vector<float> x(dimension());
    for (std::size_t k = 0; k < candidates.size(); ++k) {
      candidates.fill(k, 0, x);
      double sum = 0;
      for (std::size_t i = 0; i < x.size(); ++i) {
        sum += std::pow(std::pow(1000, static_cast<double>(i) / 19) * x[i], 2);
      }
      rewards.emplace_back(-sum);
    }
  }
};

TEST_CASE("CMA-ES takes 10-dimensional Rosenbrock below 1e-6 within 15,000 evaluations") {
  int solved = 0;
  for (std::uint64_t seed = 1; seed <= 10; ++seed) {
    const std::size_t count =
        evaluations_to(1e-6, training("rosenbrock", 10, "strategy: cma_es", seed), 15'000);
    INFO("seed ", seed, " takes ", count);
    CHECK(count > 1000);
    solved += count <= 15'000 ? 1 : 0;
  }
  CHECK(solved >= 8);
}

TEST_CASE("the self-adapting strategies recover from any guess at sigma") {
  for (const char* strategy :
       {"snes", "cma_es", "{type: cma_es, params: {covariance: diagonal}}"}) {
    for (const char* sigma : {"1e-12", "1e-4", "1e4"}) {
      const std::string settings = fmt::format("strategy: {}, sigma: {}", strategy, sigma);
      CHECK_MESSAGE(evaluations_to(1e-9, training("sphere", 10, settings), 30'000) <= 30'000,
                    settings);
    }
  }
}

TEST_CASE("the diagonal strategies learn a scale for each coordinate") {
  for (const char* strategy : {"snes", "{type: cma_es, params: {covariance: diagonal}}"}) {
    PlainTraining run = training("sphere", 20, fmt::format("strategy: {}", strategy));
    run.objective = std::make_unique<Ellipsoid>();
    CHECK_MESSAGE(evaluations_to(1e-9, std::move(run), 15'000) <= 15'000, std::string(strategy));
  }
}

TEST_CASE("CMA-ES is full for small dimensions and diagonal beyond") {
  CHECK(training("sphere", 100, "strategy: cma_es").model.parameters().spread->size() == 10'000);
  CHECK(training("sphere", 101, "strategy: cma_es").model.parameters().spread->size() == 101);
}

TEST_CASE("a search that has converged, or sees no slope at all, stays finite") {
  for (const char* strategy :
       {"snes", "cma_es", "{type: cma_es, params: {covariance: diagonal}}"}) {
    for (const std::size_t dimension : {1, 3}) {
      INFO(std::string(strategy), dimension);
      PlainTraining run = training("sphere", dimension, fmt::format("strategy: {}", strategy));
      for (int generation = 0; generation < 3000; ++generation) {
        run.step();
      }
      CHECK(std::ranges::max(run.step()) > -1e-20);
      const std::vector<double> flat(run.experiment.train().population(), 7);
      for (int generation = 0; generation < 3000; ++generation) {
        must(run.model.apply(update_for(run.model, flat)));
      }
      CHECK(std::isfinite(std::ranges::min(run.step())));
    }
  }
}

TEST_CASE("every strategy learns, and goes on from a checkpoint to the same bits") {
  for (const char* strategy :
       {"{params: {differences: forward, top_directions: 5}}", "{params: {estimator: linear}}",
        "{params: {estimator: ridge, weight_decay: 0.1}}",
        "{params: {estimator: lasso, alpha: 0.001}}", "{params: {scale_by_initial: true}}",
        "{params: {trust_region: {reject_threshold: 0.01}}}", "snes", "cma_es",
        "{type: cma_es, params: {covariance: diagonal}}"}) {
    INFO(std::string(strategy));
    const std::string settings =
        fmt::format("population: 20, optimizer: {{params: {{lr: 0.05}}}}, strategy: {}", strategy);
    PlainTraining steady = training("sphere", 90, settings);
    PlainTraining resumed = training("sphere", 90, settings);
    const double before = training("sphere", 90, settings).step().front();
    for (int generation = 0; generation < 100; ++generation) {
      pb::ModelState state;
      resumed.model.save(state);
      resumed.model = must(Model::restore(parts(), resumed.experiment, state));
      REQUIRE(resumed.step() == steady.step());
    }
    CHECK(steady.step().front() > before / 2);
  }
}

TEST_CASE("the portable exponential and logarithm agree with the library's") {
  for (int step = -400; step <= 400; ++step) {
    const double x = step * 0.17;
    CHECK(portable::exp(x) / std::exp(x) == doctest::Approx(1).epsilon(1e-15));
    CHECK(portable::log(std::exp(x)) == doctest::Approx(x).epsilon(1e-15));
  }
}

}  // namespace
}  // namespace troupe::testing
