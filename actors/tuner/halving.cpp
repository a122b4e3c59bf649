// Successive halving with promotion, as in Li et al. (2020). No trial is ever stopped part way.

#include <algorithm>
#include <cmath>
#include <map>

#include <ranges>
#include "actors/experiment/sweep.hpp"
#include "actors/tuner/budget_scheduler.hpp"
#include "actors/tuner/ranking.hpp"
#include "messages/tuning.pb.h"

namespace troupe {
namespace {

class Promotion final : public BudgetScheduler {
public:
  explicit Promotion(const pb::PromotionParams& params) : factor_(params.factor()) {}

  Result<std::uint64_t> complete(pb::Tune& tune) const override {
    const pb::Budget& budget = tune.budget();
    if (budget.has_step()) {
      return bad_setting("tune.budget.step",
                         "is for `scheduler: pbt`; halving has 'min' and 'max'");
    }
    if (first_budget(budget) > budget.max()) {
      return bad_setting("tune.budget", "'min', which is {}, is above 'max'", first_budget(budget));
    }
    return 0;
  }

  [[nodiscard]] double first_budget(const pb::Budget& budget) const override {
    return budget.has_min() ? budget.min() : 1;
  }

  [[nodiscard]] Plan plan(const Standing& standing) const override {
    const pb::Budget& budget = standing.tune.budget();
    std::map<double, Rung> rungs;
    double lowest_unfinished = HUGE_VAL;
    for (const pb::Trial& trial : standing.trials) {
      if (!is_finished(trial)) {
        lowest_unfinished = std::min(lowest_unfinished, trial.budget());
      }
      for (const pb::Stage& stage : trial.stages()) {
        if (!trial.outside() && stage.budget() < budget.max()) {
          rungs[stage.budget()].trials.push_back(&trial);
          rungs[stage.budget()].losses.push_back(losses_of(standing.tune, stage.values()));
        }
      }
    }
    for (const auto& [reached, rung] : std::views::reverse(rungs)) {
      const bool is_complete = !standing.may_start && lowest_unfinished > reached;
      if (const pb::Trial* trial = promoted(rung, reached, standing.in_time, is_complete)) {
        return {.moves = {{trial, rung_above(reached, budget)}}};
      }
    }
    return {.new_trials = standing.may_start ? 1U : 0U};
  }

private:
  struct Rung {
    std::vector<const pb::Trial*> trials;
    std::vector<std::vector<double>> losses;
  };

  /// From a complete rung, which no further trial is on its way to, at least the best goes on. If
  /// that fails, the next best does.
  [[nodiscard]] const pb::Trial* promoted(const Rung& rung, double budget, bool in_time,
                                          bool is_complete) const {
    const double quota =
        in_time ? std::floor(static_cast<double>(rung.trials.size()) / factor_) : 0;
    bool needs_one = is_complete;
    for (double place = 0; const std::size_t index : order_of_merit(rung.losses)) {
      const pb::Trial& trial = *rung.trials[index];
      if (place++ >= quota && !needs_one) {
        break;
      }
      if (trial.status() == pb::Run::STOPPED && trial.budget() == budget) {
        return &trial;
      }
      needs_one = needs_one && is_finished(trial) && !has_value(trial);
    }
    return nullptr;
  }

  [[nodiscard]] double rung_above(double reached, const pb::Budget& budget) const {
    const bool whole = std::fmod(first_budget(budget), 1) == 0 && std::fmod(budget.max(), 1) == 0;
    for (int level = 0;; ++level) {
      const double exact = first_budget(budget) * std::pow(factor_, level);
      if (const double rung = whole ? std::round(exact) : exact; rung > reached) {
        // A factor's rounding must not leave a sliver below `max`.
        return rung * (1 + 1e-9) >= budget.max() ? budget.max() : rung;
      }
    }
  }

  double factor_;
};

}  // namespace

void register_halving(Registry& registry) {
  registry.add<BudgetScheduler, pb::PromotionParams, Promotion>("halving");
}

}  // namespace troupe
