#include <nlohmann/json.hpp>

#include <cmath>
#include <numbers>
#include <numeric>

#include "actors/tuner/searchers/hypervolume.hpp"
#include "tests/support/plain_search.hpp"

namespace troupe::testing {
namespace {

// These three are as in tools/benchmarks/optuna_fronts.py.

Losses zdt1(std::span<const double> x) {
  const double g =
      1 + 9 * std::accumulate(x.begin() + 1, x.end(), 0.0) / static_cast<double>(x.size() - 1);
  return {x[0], g * (1 - std::sqrt(x[0] / g))};
}

Losses dtlz2(std::span<const double> x, std::size_t objectives) {
  double radius = 1;
  for (const double value : x.subspan(objectives - 1)) {
    radius += (value - 0.5) * (value - 0.5);
  }
  Losses losses;
  for (const double angle : x.first(objectives - 1)) {
    losses.push_back(radius * std::sin(angle * std::numbers::pi / 2));
    radius *= std::cos(angle * std::numbers::pi / 2);
  }
  losses.push_back(radius);
  return losses;
}

double hypervolume(std::vector<Losses> points, std::span<const double> reference) {
  const std::size_t last = reference.size() - 1;
  std::erase_if(points, [&](const Losses& point) {
    return !std::equal(reference.begin(), reference.end(), point.begin(), std::greater());
  });
  std::ranges::sort(points, {}, [&](const Losses& point) { return point[last]; });
  double volume = 0;
  for (auto point = points.begin(); point != points.end(); ++point) {
    const double top =
        std::next(point) == points.end() ? reference[last] : (*std::next(point))[last];
    volume +=
        (top - (*point)[last]) *
        (last == 0 ? 1 : hypervolume({points.begin(), std::next(point)}, reference.first(last)));
  }
  return volume;
}

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

TEST_CASE("a certain point is expected to add just the hypervolume that it does add") {
  const std::vector<Losses> front{{1, 4, 2}, {2, 2, 3}, {4, 1, 1}, {3, 3, 1.5}, {9, 0, 0}};
  const Losses reference{5, 5, 5};
  const OpenRegion region(front, reference);
  for (const Losses& point :
       std::vector<Losses>{{0, 0, 0}, {1.5, 2.5, 1}, {3, 3, 3}, {0.5, 4.5, 4}}) {
    std::vector<Losses> more = front;
    more.push_back(point);
    const std::vector<GaussianProcess::Prediction> certain{
        {point[0], 1e-9}, {point[1], 1e-9}, {point[2], 1e-9}};
    CHECK(std::exp(region.log_expected_gain(certain)) ==
          doctest::Approx(hypervolume(more, reference) - hypervolume(front, reference)));
  }
}

TEST_CASE("points are ordered by their fronts, with the ends of each first") {
  const std::vector<Losses> points{{3, 3}, {2, 2}, {0, 9}, {9, 0}, {4, 4}, {2.1, 1.9}};
  CHECK(order_of_merit(points) == std::vector<std::size_t>{2, 3, 1, 5, 0, 4});
}

double median_hypervolume(const nlohmann::json& problem, std::string_view searcher,
                          std::size_t seeds) {
  const std::vector<double> reference = problem["reference"];
  nlohmann::json space;
  for (int axis = 0; axis < problem["axes"]; ++axis) {
    space[fmt::format("x{:02}", axis)] = {{"low", 0}, {"high", 1}};
  }
  std::vector<double> volumes;
  while (volumes.size() < seeds) {
    const Submission submission = must(TemporaryFolder().submission(
        fmt::format("seed: {}\njob: {{command: '{{troupe.values}}'}}\ntune: {{{}trials: 100, "
                    "metric: [a, b{}], space: {}}}",
                    volumes.size(), searcher, reference.size() > 2 ? ", c" : "", space.dump())));
    std::vector<Losses> points;
    search_plainly(submission.request.spec(), [&](const pb::Trial& trial) {
      std::vector<double> x;
      for (const pb::Value& value : trial.point().values()) {
        x.push_back(std::stod(value.json()));
      }
      return points.emplace_back(problem["function"] == "zdt1" ? zdt1(x)
                                                               : dtlz2(x, reference.size()));
    });
    volumes.push_back(hypervolume(points, reference));
  }
  return median_of(volumes);
}

TEST_CASE("after 100 trials, the front has more hypervolume than either of Optuna's") {
  const auto reference = nlohmann::json::parse(
      must(read_file(tests_folder() / "reference/front-quality.json", 1 << 20)));
  for (const nlohmann::json& problem : reference["problems"]) {
    const double ours = median_hypervolume(problem, "", problem["tpe"].size());
    const double our_tpe = median_hypervolume(problem, "searcher: tpe, ", problem["tpe"].size());
    const double nsga2 = median_of(problem["nsga2"]);
    const double tpe = median_of(problem["tpe"]);
    MESSAGE(fmt::format("{} in {}: default {:.3f}, tpe {:.3f}; Optuna's NSGA-II {:.3f}, TPE {:.3f}",
                        problem["function"].dump(), problem["axes"].dump(), ours, our_tpe, nsga2,
                        tpe));
    CHECK(ours > std::max(nsga2, tpe));
    CHECK(our_tpe > nsga2);
  }
}

}  // namespace
}  // namespace troupe::testing
