// Population-based training, as in Jaderberg et al. (2017). It goes in rounds, each of which is
// decided only once all members have ended it, so that timing has no say in the result.

#include <algorithm>
#include <cmath>

#include "actors/base/text.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/experiment/trial_rows.hpp"
#include "actors/tuner/budget_scheduler.hpp"
#include "actors/tuner/ranking.hpp"
#include "actors/tuner/searchers/rng.hpp"
#include "messages/tuning.pb.h"

namespace troupe {
namespace {

constexpr std::uint64_t usual_population = 8;
/// So often is a copy's point drawn again while it breaks a constraint.
constexpr int most_draws = 100;

class Population final : public BudgetScheduler {
public:
  explicit Population(pb::PopulationParams params) : params_(std::move(params)) {}

  Result<std::uint64_t> complete(pb::Tune& tune) const override {
    const pb::Budget& budget = tune.budget();
    if (!budget.has_step()) {
      return bad_setting("tune.budget.step", "missing; pbt compares its members after each step");
    }
    if (first_budget(budget) > budget.max()) {
      return bad_setting("tune.budget", "the first step ends at {}, above 'max'",
                         first_budget(budget));
    }
    if (!tune.points().empty() || !tune.from().empty()) {
      return bad_setting(tune.points().empty() ? "tune.from" : "tune.points",
                         "pbt varies values within a 'space'; give its first members as 'enqueue'");
    }
    std::vector<std::string> names;
    for (const pb::Dimension& dimension : tune.space()) {
      names.push_back(dimension.name());
    }
    for (const std::string& name : params_.fixed()) {
      if (std::ranges::count(names, name) == 0) {
        return bad_setting("tune.scheduler.params.fixed", "{} is not in the space; {}", quote(name),
                           suggest(name, names));
      }
    }
    if (params_.has_population() || !tune.has_trials()) {
      tune.set_trials(params_.has_population() ? params_.population() : usual_population);
    }
    const double rounds = std::ceil((budget.max() - first_budget(budget)) / budget.step());
    return static_cast<std::uint64_t>(std::min(rounds, 1e9)) * replaced_of(tune.trials());
  }

  [[nodiscard]] double first_budget(const pb::Budget& budget) const override {
    return budget.has_min() ? budget.min() : budget.step();
  }

  [[nodiscard]] Plan plan(const Standing& standing) const override {
    const pb::Budget& budget = standing.tune.budget();
    double reached = first_budget(budget);
    for (const pb::Trial& trial : standing.trials) {
      reached = std::max(reached, trial.budget());
    }
    if (standing.may_start && reached == first_budget(budget)) {
      return {.new_trials = standing.tune.trials()};
    }
    if (reached >= budget.max() || !standing.in_time ||
        !std::ranges::all_of(standing.trials, is_finished)) {
      return {};
    }
    const double next = reached + budget.step();
    return {.moves = next_round(standing, reached,
                                next * (1 + 1e-9) >= budget.max() ? budget.max() : next)};
  }

private:
  [[nodiscard]] std::size_t replaced_of(std::size_t members) const {
    const auto share = static_cast<std::size_t>(params_.quantile() * static_cast<double>(members));
    return std::min(members / 2, std::max<std::size_t>(share, 1));
  }

  /// A member that has failed, or has been cancelled, is replaced too.
  [[nodiscard]] std::vector<Move> next_round(const Standing& standing, double reached,
                                             double next) const {
    std::size_t members = 0;
    std::vector<const pb::Trial*> scored;
    std::vector<std::vector<double>> losses;
    for (const pb::Trial& trial : standing.trials) {
      members += trial.budget() == reached ? 1 : 0;
      if (trial.budget() == reached && has_value(trial)) {
        scored.push_back(&trial);
        losses.push_back(losses_of(standing.tune, trial.values()));
      }
    }
    std::vector<std::size_t> order = order_of_merit(losses);
    // The space may have changed. A member outside it gives way to a copy that is inside.
    const std::size_t inside =
        order.size() - std::ranges::stable_partition(order, [&](std::size_t index) {
                         return !scored[index]->outside();
                       }).size();
    std::vector<Move> moves;
    for (std::size_t place = 0; place < std::min(inside, members - replaced_of(members)); ++place) {
      moves.push_back({scored[order[place]], next});
    }
    const std::size_t donors = std::min(inside > 0 ? inside : scored.size(),
                                        std::max<std::size_t>(replaced_of(members), 1));
    while (donors > 0 && moves.size() < members) {
      Rng rng(standing.seed, Rng::Use::evolution, standing.trials.size() + moves.size());
      const pb::Trial* donor = scored[order[rng.below(donors)]];
      moves.push_back({donor, next, vary(standing, unpacked(*donor).point(), rng)});
    }
    return moves;
  }

  [[nodiscard]] pb::Point vary(const Standing& standing, const pb::Point& point, Rng& rng) const {
    const Space& space = standing.space;
    for (int draw = 0; draw < most_draws; ++draw) {
      Position position = space.locate(point);
      for (std::size_t axis = 0; axis < position.size(); ++axis) {
        const std::string& name = standing.tune.space(static_cast<int>(axis)).name();
        if (std::isnan(position[axis])) {
          position[axis] = rng.uniform();
        } else if (std::ranges::count(params_.fixed(), name) == 0) {
          position[axis] =
              rng.uniform() < params_.resample()
                  ? rng.uniform()
                  : space.perturbed(axis, std::clamp(position[axis], 0.0, 1.0), rng.below(2) == 0);
        }
      }
      if (space.snap(position) == nullptr) {
        return space.point_at(position);
      }
    }
    return point;
  }

  pb::PopulationParams params_;
};

}  // namespace

void register_pbt(Registry& registry) {
  registry.add<BudgetScheduler, pb::PopulationParams, Population>("pbt");
}

}  // namespace troupe
