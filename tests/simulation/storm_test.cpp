#include "tests/simulation/storm.hpp"

#include "tests/simulation/actor_storm.hpp"
#include "tests/simulation/python/task_storm.hpp"
#include "tests/support/support.hpp"

namespace troupe::simulation {
namespace {

constexpr std::uint64_t usual_seeds = 200;

void check_seeds(StormReport (*weather)(std::uint64_t)) {
  const std::string seeds =
      environment_variable("TROUPE_SIMULATION_SEEDS").value_or(fmt::format("1-{}", usual_seeds));
  const std::uint64_t first = std::stoull(seeds);
  const std::uint64_t last = std::stoull(seeds.substr(seeds.find('-') + 1));
  Recoveries recoveries;
  for (std::uint64_t seed = first; seed <= last; ++seed) {
    const std::string replay = fmt::format("replay with: tools/stress simulate {}", seed);
    INFO(replay);
    const StormReport report = weather(seed);
    if (first == last) {
      fmt::print("{}", report.story);
    }
    CHECK_MESSAGE(report.verdict.empty(), report.verdict);
    for (const auto& [name, count] : report.recoveries) {
      recoveries[name] += count;
    }
  }
  for (const auto& [name, count] : recoveries) {
    fmt::print("{:8} times {}\n", count, name);
    CHECK_MESSAGE((count > 0 || last - first + 1 < usual_seeds), "never: ", std::string(name));
  }
}

TEST_CASE("every promise about runs holds through a storm of faults") {
  check_seeds(weather_storm);
}

TEST_CASE("every promise to users' actors holds through a storm of faults") {
  check_seeds(weather_actor_storm);
}

TEST_CASE("every promise to Python's tasks holds through a storm of faults") {
  check_seeds(weather_task_storm);
}

TEST_CASE("a storm replays exactly") {
  for (const auto weather : {weather_storm, weather_actor_storm, weather_task_storm}) {
    for (std::uint64_t seed = 1; seed <= 10; ++seed) {
      const StormReport once = weather(seed);
      const StormReport again = weather(seed);
      CHECK(once.story == again.story);
      CHECK(once.steps == again.steps);
    }
  }
}

}  // namespace
}  // namespace troupe::simulation
