// Bayesian optimisation: the next trial is where a Gaussian process expects the most improvement.

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include <deque>
#include <functional>
#include "actors/tuner/searchers/gaussian_process.hpp"
#include "actors/tuner/searchers/hypervolume.hpp"
#include "actors/tuner/searchers/rng.hpp"
#include "actors/tuner/searchers/searchers.hpp"

namespace troupe {
namespace {

/// The cost of a fit grows with the cube of this.
constexpr std::size_t most_modelled = 200;
constexpr std::size_t most_believed = 64;
constexpr int scattered_candidates = 40;
constexpr int nearby_candidates = 60;
constexpr int climbs = 3;
constexpr int steps_per_climb = 40;

/// How strongly large losses are compressed. The model chooses among them by their likelihood.
constexpr std::array warps{0.0, 0.3, 1.0, 3.0, 10.0, 30.0};

struct Warped {
  std::vector<double> values;
  /// The logarithm of the Jacobian, without which likelihoods would not compare.
  double stretch = 0;
};

Warped warp(std::vector<double> losses, double strength) {
  std::vector<double> sorted = losses;
  std::ranges::sort(sorted);
  const double typical = sorted[sorted.size() * 3 / 4] - sorted.front();
  const double scale = typical > 0 ? typical : std::max(sorted.back() - sorted.front(), 1e-300);
  const auto count = static_cast<double>(losses.size());
  Warped warped{std::move(losses)};
  for (double& value : warped.values) {
    // A run that diverged says no more than one that was very bad.
    value = std::min((value - sorted.front()) / scale, 1e3);
    warped.stretch -= std::log1p(strength * value);
    value = strength > 0 ? std::log1p(strength * value) / strength : value;
  }
  const double mean = std::accumulate(warped.values.begin(), warped.values.end(), 0.0) / count;
  double squares = 1e-300;
  for (const double value : warped.values) {
    squares += (value - mean) * (value - mean);
  }
  const double deviation = std::sqrt(squares / count);
  for (double& value : warped.values) {
    value = (value - mean) / deviation;
  }
  warped.stretch -= count * std::log(deviation);
  return warped;
}

/// Looks for the position with the greatest promise.
class AcquisitionSearch {
public:
  /// `log_gain` says how much a trial at a position is expected to improve on the others.
  AcquisitionSearch(const Search& search, std::function<double(const Position&)> log_gain)
      : search_(search),
        log_gain_(std::move(log_gain)),
        rng_(search.seed(), Rng::Use::model, search.history().size()),
        has_failures_(std::ranges::count(search.history(), Observation::State::failed,
                                         &Observation::state) > 0) {}

  /// `leaders` are the best trials, in order.
  std::optional<Position> find(std::span<const Position* const> leaders) {
    std::vector<Candidate> found;
    found.reserve(scattered_candidates);
    for (int i = 0; i < scattered_candidates; ++i) {
      found.push_back(rate(rng_.position(search_.axes().size()), 0.1));
    }
    std::ranges::sort(found, std::greater(), &Candidate::promise);
    // The best far from every leader is climbed from too, although it seldom starts ahead.
    const Candidate scout = found.front();
    for (int i = 0; i < nearby_candidates; ++i) {
      const Position& leader = *leaders[i % 2 == 0 ? 0 : rng_.below(leaders.size())];
      const double reach = std::pow(10, -3 * rng_.uniform()) / 3;
      found.push_back(rate(i % 4 < 2 ? redraw_one(leader) : nudge(leader, reach), reach));
    }
    std::ranges::sort(found, std::greater(), &Candidate::promise);
    found.resize(climbs - 1);
    found.push_back(scout);
    for (Candidate& candidate : found) {
      climb(candidate);
    }
    const Candidate& best = *std::ranges::max_element(found, {}, &Candidate::promise);
    return std::isfinite(best.promise) ? std::optional(best.position) : std::nullopt;
  }

private:
  struct Candidate {
    Position position;
    double promise = 0;
    /// How far its next step should go.
    double reach = 0;
  };

  Candidate rate(Position position, double reach) {
    const double promise = search_.admit(position) ? log_gain_(position) + log_feasibility(position)
                                                   : -std::numeric_limits<double>::infinity();
    return {std::move(position), promise, reach};
  }

  /// A vote of the trials that have ended, in which the nearest count for far the most.
  [[nodiscard]] double log_feasibility(const Position& position) const {
    if (!has_failures_) {
      return 0;
    }
    double all = 0;
    double sound = 0;
    for (const Observation& trial : search_.history()) {
      double squares = 1e-9;
      for (std::size_t axis = 0; axis < position.size(); ++axis) {
        const double distance = position[axis] - trial.position[axis];
        const double as_choice = distance == 0 ? 0 : 0.25;
        squares += std::isnan(distance)           ? 0
                   : search_.axes()[axis].ordered ? distance * distance
                                                  : as_choice;
      }
      const double weight = 1 / (squares * squares * squares);
      all += trial.state == Observation::State::running ? 0 : weight;
      sound += trial.state == Observation::State::scored ? weight : 0;
    }
    return 4 * std::log(sound / all + 1e-30);
  }

  Position redraw_one(Position position) {
    position[rng_.below(position.size())] = rng_.uniform();
    return fill(std::move(position));
  }

  Position nudge(Position position, double reach) {
    const double share = std::min(1.0, 3 / static_cast<double>(position.size()));
    const std::size_t surely = rng_.below(position.size());
    for (std::size_t axis = 0; axis < position.size(); ++axis) {
      const Axis& kind = search_.axes()[axis];
      if (axis != surely && rng_.uniform() > share) {
        continue;
      }
      if (!kind.ordered) {
        position[axis] = axis == surely ? rng_.uniform() : position[axis];
      } else {
        const double cell =
            kind.levels > 0 && axis == surely ? 1 / static_cast<double>(kind.levels) : 0;
        position[axis] =
            std::clamp(position[axis] + std::max(reach, cell) * rng_.normal(), 0.0, 1.0);
      }
    }
    return fill(std::move(position));
  }

  /// An axis may come into play when another changes.
  Position fill(Position position) {
    for (double& value : position) {
      value = std::isnan(value) ? rng_.uniform() : value;
    }
    return position;
  }

  void climb(Candidate& candidate) {
    for (int step = 0; step < steps_per_climb; ++step) {
      Candidate next = rate(step % 8 == 7 ? redraw_one(candidate.position)
                                          : nudge(candidate.position, candidate.reach),
                            std::min(0.3, candidate.reach * 1.6));
      if (next.promise > candidate.promise) {
        candidate = std::move(next);
      } else {
        candidate.reach *= 0.85;
      }
    }
  }

  const Search& search_;
  std::function<double(const Position&)> log_gain_;
  Rng rng_;
  bool has_failures_;
};

class GpSearcher final : public Searcher {
public:
  explicit GpSearcher(std::size_t startup) : startup_(startup) {}

  [[nodiscard]] bool needs_metric() const override { return true; }

  std::optional<Position> suggest(const Search& search, std::vector<double>& memo) override {
    const std::vector<const Observation*> scored = best_first(search);
    if (search.history().size() < startup_ || scored.size() < 3) {
      return sobol_point(search);
    }
    return scored.front()->losses.empty() ? improve_best(search, scored, memo)
                                          : improve_front(search, scored, memo);
  }

private:
  using Trials = std::vector<const Observation*>;

  static std::vector<const Position*> positions_of(const Trials& trials) {
    std::vector<const Position*> positions(trials.size());
    std::ranges::transform(trials, positions.begin(),
                           [](const auto* one) { return &one->position; });
    return positions;
  }

  /// Fits the model on from its earlier `settings`, if it has any. While fits are cheap they start
  /// afresh now and then, which gets them out of a poor optimum.
  static void refit(GaussianProcess& model, GaussianProcess::Settings& settings,
                    const Search& search, std::size_t scored) {
    const bool afresh = settings.empty() || (scored < 60 && search.history().size() % 8 == 0);
    if (afresh) {
      settings = GaussianProcess::default_settings(search.axes().size());
    }
    model.fit(settings, afresh ? 20 : 3);
  }

  /// The latest trials that are running or have failed.
  static Trials unscored(const Search& search) {
    Trials trials;
    for (std::size_t i = search.history().size(); i-- > 0 && trials.size() < most_believed;) {
      if (search.history()[i].state != Observation::State::scored) {
        trials.push_back(&search.history()[i]);
      }
    }
    return trials;
  }

  /// The memo holds the model's settings and then its warp, which the next fit starts from.
  static std::optional<Position> improve_best(const Search& search, const Trials& scored,
                                              std::vector<double>& memo) {
    std::vector<const Position*> positions = positions_of(scored);
    std::vector<double> losses(scored.size());
    std::ranges::transform(scored, losses.begin(), &Observation::loss);
    const bool warm =
        memo.size() == GaussianProcess::default_settings(search.axes().size()).size() + 1;
    const std::vector<double> values = warp(losses, warm ? memo.back() : 0).values;
    memo.resize(warm ? memo.size() - 1 : 0);
    GaussianProcess model(search.axes(), positions, values);
    refit(model, memo, search, scored.size());
    memo.push_back(std::ranges::max(warps, {}, [&](double other) {
      const Warped warped = warp(losses, other);
      return model.evidence_for(warped.values) + warped.stretch;
    }));

    const auto leader = std::ranges::find(scored, false, &Observation::outside);
    double best = model.predict((leader == scored.end() ? scored.back() : *leader)->position).mean;
    for (const Observation* trial : unscored(search)) {
      const bool running = trial->state == Observation::State::running;
      best = running ? std::min(best, model.predict(trial->position).mean) : best;
      model.believe(trial->position);
    }
    positions.resize(std::min<std::size_t>(positions.size(), 8));
    return AcquisitionSearch(search,
                             [&](const Position& position) {
                               return log_expected_improvement(model.predict(position), best);
                             })
        .find(positions);
  }

  /// Each objective has a model, and the memo has the settings of one after the other.
  static std::optional<Position> improve_front(const Search& search, const Trials& scored,
                                               std::vector<double>& memo) {
    const std::vector<const Position*> positions = positions_of(scored);
    const std::size_t objectives = scored.front()->losses.size();
    const auto size = std::ssize(GaussianProcess::default_settings(search.axes().size()));
    const std::vector<double> earlier = std::exchange(memo, {});
    std::deque<GaussianProcess> models;
    for (std::size_t objective = 0; objective < objectives; ++objective) {
      std::vector<double> losses(scored.size());
      std::ranges::transform(scored, losses.begin(),
                             [&](const auto* one) { return one->losses[objective]; });
      GaussianProcess::Settings settings;
      if (earlier.size() == objectives * size) {
        settings.assign(earlier.begin() + std::ssize(memo),
                        earlier.begin() + std::ssize(memo) + size);
      }
      refit(models.emplace_back(search.axes(), positions, warp(losses, 0).values), settings, search,
            scored.size());
      memo.insert(memo.end(), settings.begin(), settings.end());
    }
    // The front is of the models' means, so that a lucky value does not close its part of it.
    std::vector<Losses> known;
    std::vector<const Position*> places;
    Trials trials = unscored(search);
    trials.insert(trials.begin(), scored.begin(), scored.end());
    for (const Observation* trial : trials) {
      Losses means;
      for (GaussianProcess& model : models) {
        means.push_back(model.predict(trial->position).mean);
        trial->state == Observation::State::scored ? void() : model.believe(trial->position);
      }
      if (trial->state != Observation::State::failed && (!trial->outside || known.empty())) {
        known.push_back(std::move(means));
        places.push_back(&trial->position);
      }
    }
    std::vector<Losses> front;
    std::vector<const Position*> leaders;
    for (const std::size_t index : order_of_merit(known)) {
      if (std::ranges::none_of(
              front, [&](const Losses& other) { return dominates(other, known[index]); })) {
        front.push_back(known[index]);
        leaders.push_back(places[index]);
      }
    }
    std::ranges::rotate(leaders,
                        leaders.begin() + std::ssize(search.history()) % std::ssize(leaders));
    const OpenRegion region(front, reference_for(front));
    return AcquisitionSearch(search,
                             [&](const Position& position) {
                               std::vector<GaussianProcess::Prediction> losses(objectives);
                               std::ranges::transform(
                                   models, losses.begin(),
                                   [&](const auto& model) { return model.predict(position); });
                               return region.log_expected_gain(losses);
                             })
        .find(leaders);
  }

  /// A little beyond the front's worst losses, so that it can grow at its ends. The losses have a
  /// deviation of 1.
  static Losses reference_for(std::span<const Losses> front) {
    Losses reference(front.front().size(), -HUGE_VAL);
    for (const Losses& point : front) {
      std::ranges::transform(point, reference, reference.begin(),
                             [](double loss, double worst) { return std::max(loss + 1, worst); });
    }
    return reference;
  }

  /// If there are too many: the better half of what fits, and an even sample of the rest.
  static std::vector<const Observation*> best_first(const Search& search) {
    std::vector<const Observation*> scored;
    for (const Observation& trial : search.history()) {
      if (trial.state == Observation::State::scored) {
        scored.push_back(&trial);
      }
    }
    std::ranges::stable_sort(scored, {}, &Observation::loss);
    if (const std::size_t half = most_modelled / 2; scored.size() > most_modelled) {
      for (std::size_t i = 0; i < half; ++i) {
        scored[half + i] = scored[half + i * (scored.size() - half) / half];
      }
      scored.resize(most_modelled);
    }
    return scored;
  }

  std::size_t startup_;
};

}  // namespace

std::unique_ptr<Searcher> make_gp_searcher(std::size_t startup) {
  return std::make_unique<GpSearcher>(startup);
}

}  // namespace troupe
