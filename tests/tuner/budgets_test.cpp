#include <cmath>
#include <map>
#include <set>

#include "actors/base/text.hpp"
#include "actors/experiment/space.hpp"
#include "actors/experiment/trial_rows.hpp"
#include "actors/tuner/ranking.hpp"
#include "tests/support/plain_search.hpp"

namespace troupe::testing {
namespace {

pb::RunSpec budgeted(std::string_view tune, int seed = 0) {
  return must(TemporaryFolder().submission(
                  fmt::format("seed: {}\njob: {{command: '{{troupe.values}} {{n}} "
                              "{{repeat}}'}}\ntune: {{metric: loss, run_best: true, {}}}",
                              seed, tune)))
      .request.spec();
}

double number_of(const pb::Trial& trial, int axis = 0) {
  return std::stod(trial.point().values(axis).json());
}

std::vector<double> first_value(const pb::Trial& trial) { return {number_of(trial)}; }

std::map<double, int> rung_sizes(const PlainSearch& search) {
  std::map<double, int> sizes;
  for (const pb::Trial& trial : search.trials) {
    for (const pb::Stage& stage : trial.stages()) {
      ++sizes[stage.budget()];
    }
  }
  return sizes;
}

TEST_CASE("halving promotes the best third of each rung, and the best reaches the top") {
  const char* tune = "space: {x: {low: 1, high: 27, type: int}}, budget: {name: n, max: 27}";
  const PlainSearch rising = search_plainly(budgeted(tune), first_value);
  CHECK(rung_sizes(rising) == std::map<double, int>{{1, 27}, {3, 9}, {9, 3}, {27, 1}});
  CHECK(number_of(rising.winner) == 1);
  const PlainSearch few =
      search_plainly(budgeted(fmt::format("{}, trials: 2", tune)), first_value, 2);
  CHECK(rung_sizes(few) == std::map<double, int>{{1, 2}, {3, 1}, {9, 1}, {27, 1}});
  const PlainSearch uneven =
      search_plainly(budgeted("space: {x: [1]}, budget: {name: n, min: 2, max: 20}"), first_value);
  CHECK(rung_sizes(uneven) == std::map<double, int>{{2, 1}, {6, 1}, {18, 1}, {20, 1}});
}

TEST_CASE("if the best fails at a higher rung, the next best takes its place") {
  const PlainSearch search = search_plainly(
      budgeted("space: {x: [1, 2, 3, 4]}, budget: {name: n, max: 9}"), [](const pb::Trial& trial) {
        return number_of(trial) < 3 && trial.budget() == 9 ? std::vector<double>()
                                                           : first_value(trial);
      });
  CHECK(number_of(search.winner) == 3);
}

TEST_CASE("a population is the same at any parallelism, and through restarts") {
  const pb::RunSpec spec = budgeted(
      "space: {x: {low: 0.1, high: 1}, k: {low: 1, high: 4, type: int}, w: [8, 16, 32]}, "
      "constraints: x * k < 3, "
      "budget: {name: n, step: 2, max: 19}, scheduler: {type: pbt, params: {population: 8, fixed: "
      "w}}");
  const auto describe = [](const PlainSearch& search) {
    std::string text;
    for (const pb::Trial& trial : search.trials) {
      text += fmt::format("{} {} {}\n", trial.parent(), trial.budget(), point_key(trial.point()));
    }
    return text;
  };
  const auto values_of = [](const pb::Trial& trial) {
    return std::vector{-number_of(trial) * number_of(trial, 1)};
  };
  const PlainSearch search = search_plainly(spec, values_of);
  CHECK(describe(search) == describe(search_plainly(spec, values_of, 3, true)));
  CHECK(search.trials.size() == 8 + 9 * 2);
  CHECK(rung_sizes(search).at(19) == 8);
  const Space space = must(Space::of(spec.experiment().tune()));
  bool integer_moved = false;
  for (const pb::Trial& trial : search.trials) {
    const pb::Trial& parent = search.trials[trial.has_parent() ? trial.parent() : trial.id()];
    CHECK(space.contains(trial.point()));
    CHECK(number_of(trial, 2) == number_of(parent, 2));
    integer_moved |= number_of(trial, 1) != number_of(parent, 1);
  }
  CHECK(integer_moved);
}

TEST_CASE("a perturbed value moves by a fifth, by a step at least, and stays in its range") {
  const Space space = must(Space::of(
      budgeted("trials: 1, space: {x: {low: 0, high: 10}, k: {low: 1, high: 100, type: int}, "
               "c: [1, 4, 16], u: [a, b]}")
          .experiment()
          .tune()));
  const auto moved = [&](std::size_t axis, double coordinate, bool up) {
    Position position(4, coordinate);
    position[axis] = space.perturbed(axis, coordinate, up);
    return space.point_at(position).values(static_cast<int>(axis)).text();
  };
  CHECK(std::vector{moved(0, 0.5, true), moved(0, 0.5, false), moved(0, 0.9, true),
                    moved(0, 0, true)} == std::vector<std::string>{"6.0", "4.0", "10.0", "1.0"});
  CHECK(std::vector{moved(1, 0, true), moved(1, 0, false), moved(1, 0.495, true)} ==
        std::vector<std::string>{"2", "1", "60"});
  CHECK(std::vector{moved(2, 0.5, true), moved(2, 0.5, false), moved(3, 0, true)} ==
        std::vector<std::string>{"16", "1", "a"});
}

TEST_CASE("the luckiest seed does not win, with a budget or without") {
  for (const char* more : {"", ", budget: {name: n, max: 3}"}) {
    const PlainSearch search =
        search_plainly(budgeted(fmt::format("space: {{x: [1, 2, 3]}}, repeats: 3{}", more)),
                       [](const pb::Trial& trial) {
                         return std::vector{number_of(trial) != 1 ? number_of(trial)
                                            : trial.repeat() == 0 ? 0
                                                                  : 6};
                       });
    CHECK(number_of(search.winner) == 2);
    const pb::Trial lucky = merge_repeats(search.trials).at(0);
    CHECK(lucky.values(0) == 4);
    CHECK(lucky.spread(0) == doctest::Approx(std::sqrt(12)));
  }
}

}  // namespace
}  // namespace troupe::testing
