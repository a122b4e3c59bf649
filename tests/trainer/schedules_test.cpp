#include <cmath>
#include <numbers>

#include "actors/base/portable_math.hpp"
#include "actors/trainer/learner.hpp"
#include "tests/support/support.hpp"

// tests/system/test_schedules.py replays DeepSpeed's and PyTorch's own values.
namespace troupe::testing {
namespace {

std::vector<double> rates_of(std::string_view schedule, const std::vector<double>& rewards) {
  const auto experiment =
      experiment_from(fmt::format("train: {{objective: cartpole, optimizer: {{type: sgd, params: "
                                  "{{lr: 1}}}}, lr_schedule: {}}}",
                                  schedule));
  const auto made = must(make_schedule(parts(), experiment.train()));
  std::vector<double> rates{must(made->start(Workplace(), 0, "")).lr};
  for (const double reward : rewards) {
    rates.push_back(must(made->step(reward)).lr);
  }
  return rates;
}

TEST_CASE("the portable functions agree with the library's") {
  for (int i = 0; i <= 1000; ++i) {
    CHECK(std::abs(portable::half_cosine(i / 1000.0) -
                   (1 + std::cos(std::numbers::pi * i / 1000)) / 2) < 1e-15);
    CHECK(std::abs(portable::log(1.0 + i * i) - std::log(1.0 + i * i)) < 1e-14);
    CHECK(std::abs(portable::power(0.999, i) - std::pow(0.999, i)) < 1e-13);
  }
}

TEST_CASE("a trainer's plateau watches for a higher reward, a negative one too") {
  const char* plateau = "{type: ReduceLROnPlateau, params: {patience: 1, factor: 0.5}}";
  CHECK(rates_of(plateau, {1, 2, 3, 4}) == std::vector<double>(5, 1));
  CHECK(rates_of(plateau, {-5, -5, -5, -5}) == std::vector<double>{1, 1, 1, 0.5, 0.5});
}

TEST_CASE("CosineAnnealingLR reaches its floor at T_max, and climbs back") {
  const auto rates =
      rates_of("{type: CosineAnnealingLR, params: {T_max: 2, eta_min: 0.5}}", {0, 0, 0, 0});
  const std::vector expected{1.0, 0.75, 0.5, 0.75, 1.0};
  for (std::size_t i = 0; i < expected.size(); ++i) {
    CHECK(rates.at(i) == doctest::Approx(expected[i]).epsilon(1e-14));
  }
}

}  // namespace
}  // namespace troupe::testing
