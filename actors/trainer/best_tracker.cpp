#include "actors/trainer/best_tracker.hpp"

#include <algorithm>

#include "actors/base/floats.hpp"
#include "actors/trainer/corpus.hpp"
#include "actors/trainer/strategies/strategies.hpp"
#include "actors/worker/kernels/population.hpp"

namespace troupe {
namespace {

/// Beyond this, the luckiest candidate is not worth a larger checkpoint unless it is asked for.
constexpr std::size_t most_kept_unasked = 100'000;

bool keeps_best(const pb::RunSpec& spec) {
  const pb::Train& train = spec.experiment().train();
  return train.has_save_best() ? train.save_best()
                               : spec.dimension() <= (validates(train) ? max_dimension_with_state
                                                                       : most_kept_unasked);
}

}  // namespace

pb::Policy Evaluated::policy() const {
  std::vector<float> values = *parameters.values;
  if (candidate) {
    Population({parameters, seed, generation}, *candidate, 1).fill(0, 0, values);
  }
  pb::Policy built;
  built.set_parameters(std::string(bytes_of(values)));
  *built.mutable_observations() = observations;
  return built;
}

BestTracker::BestTracker(const pb::RunSpec& spec, pb::TrainTotals& totals)
    : train_(spec.experiment().train()),
      seed_(spec.experiment().seed()),
      validates_(validates(train_)),
      keeps_best_(keeps_best(spec)),
      totals_(totals) {}

void BestTracker::restore(const pb::Policy& best) {
  if (best.parameters().empty() || !keeps_best_) {
    totals_.clear_best();
    return;
  }
  best_ = std::make_shared<Evaluated>(
      Evaluated{{.values = std::make_shared<std::vector<float>>(floats_from(best.parameters()))},
                best.observations()});
}

bool BestTracker::validation_due() const {
  if (!validates_ || !totals_.has_validation()) {
    return validates_;
  }
  return totals_.validation().generations() < totals_.generations() &&
         (totals_.generations() % train_.validation().every() == 0 || !stop_reason().empty());
}

void BestTracker::note_validation(std::optional<double> reward, const Parameters& parameters,
                                  const pb::Observations& observations) {
  const std::uint64_t since_last = totals_.generations() - totals_.validation().generations();
  set_mark(*totals_.mutable_validation(), reward);
  if (!reward) {
    postpone_plateau(since_last);
    return;
  }
  note_gain(*reward);
  if (beats_best(*reward)) {
    set_mark(*totals_.mutable_best(), reward);
    best_ = std::make_shared<Evaluated>(Evaluated{parameters, observations});
  }
}

void BestTracker::note_generation(std::span<const double> rewards,
                                  const pb::GenerationMetrics& metrics,
                                  const Parameters& parameters,
                                  const pb::Observations& observations) {
  if (validates_) {
    return;
  }
  note_gain(metrics.reward_mean());
  if (beats_best(metrics.reward_max())) {
    set_mark(*totals_.mutable_best(), metrics.reward_max());
    const auto candidate = std::ranges::find(rewards, metrics.reward_max()) - rewards.begin();
    best_ = std::make_shared<Evaluated>(
        Evaluated{parameters, observations, candidate, seed_, metrics.generation()});
  }
}

void BestTracker::note_unscored_generation() { postpone_plateau(validates_ ? 0 : 1); }

/// Generations without a score do not show that the score has stopped rising.
void BestTracker::postpone_plateau(std::uint64_t generations) {
  if (totals_.has_gain()) {
    totals_.mutable_gain()->set_generations(totals_.gain().generations() + generations);
  }
}

std::string_view BestTracker::stop_reason() const {
  const pb::Stop& stop = train_.stop();
  const pb::Mark& validation = totals_.validation();
  const bool judged = validates_ ? validation.has_reward() : totals_.has_reward();
  if (stop.has_reward() && judged &&
      (validates_ ? validation.reward() : totals_.reward()) >= stop.reward()) {
    return "stop.reward";
  }
  if (stop.has_steps() && totals_.steps() >= stop.steps()) {
    return "stop.steps";
  }
  if (totals_.generations() >= train_.generations()) {
    return "generations";
  }
  if (stop.has_plateau() && totals_.has_gain() &&
      (validates_ ? validation.generations() : totals_.generations()) >=
          totals_.gain().generations() + stop.plateau()) {
    return "stop.plateau";
  }
  return stop.has_time() && totals_.seconds() >= stop.time() ? "stop.time" : "";
}

void BestTracker::note_gain(double reward) {
  if (!totals_.has_gain() || reward > totals_.gain().reward() + train_.stop().min_gain()) {
    set_mark(*totals_.mutable_gain(), reward);
  }
}

bool BestTracker::beats_best(double reward) const {
  return keeps_best_ && (!totals_.has_best() || reward > totals_.best().reward());
}

void BestTracker::set_mark(pb::Mark& mark, std::optional<double> reward) const {
  mark.Clear();
  mark.set_generations(totals_.generations());
  mark.set_steps(totals_.steps());
  if (reward) {
    mark.set_reward(*reward);
  }
}

}  // namespace troupe
