// The tree-structured Parzen estimator of Bergstra et al. (2011), with kernels over all axes at
// once.

#include <algorithm>
#include <limits>

#include <numeric>
#include "actors/tuner/searchers/fronts.hpp"
#include "actors/tuner/searchers/rng.hpp"
#include "actors/tuner/searchers/searchers.hpp"

namespace troupe {
namespace {

constexpr int candidates = 24;
constexpr std::size_t most_good = 25;
/// How much of a choice's kernel is spread over all choices.
constexpr double choice_spread = 0.3;
constexpr double blend = 0.15;

/// A mixture with a kernel at each of some trials, and a uniform one.
class Density {
public:
  Density(std::span<const Axis> axes, std::vector<const Position*> centres)
      : axes_(axes), centres_(std::move(centres)), widths_(axes.size()), columns_(axes.size()) {
    const auto count = static_cast<double>(centres_.size());
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      // With the uniform kernel's share, so that the width shrinks no faster than the evidence.
      double weight = 0;
      double sum = 0;
      double squares = 0;
      columns_[axis].reserve(centres_.size());
      for (const Position* centre : centres_) {
        if (const double value = columns_[axis].emplace_back((*centre)[axis]); !std::isnan(value)) {
          weight += 1;
          sum += value;
          squares += value * value;
        }
      }
      const double spread = weight > 0 ? std::max(0.0, squares - sum * sum / weight) : 0;
      const double deviation = std::sqrt((spread + 1 / (12 * (count + 1))) / (weight + 1));
      const double cell = axes[axis].levels > 0 ? 0.5 / static_cast<double>(axes[axis].levels) : 0;
      widths_[axis] = std::max({deviation * std::pow(count + 1, -0.1), cell, 0.5 / (count + 5)});
    }
  }

  /// Now and then an axis comes from another trial, which mixes what each got right.
  Position sample(Rng& rng) const {
    Position position = rng.position(axes_.size());
    const std::size_t parent = rng.below(centres_.size() + 1);
    for (std::size_t axis = 0; parent < centres_.size() && axis < axes_.size(); ++axis) {
      const double centre =
          (*centres_[rng.uniform() < 0.2 ? rng.below(centres_.size()) : parent])[axis];
      if (std::isnan(centre)) {
        continue;
      }
      if (axes_[axis].ordered) {
        const double moved = std::abs(centre + widths_[axis] * rng.normal());
        position[axis] = std::max(0.0, moved > 1 ? 2 - moved : moved);
      } else if (rng.uniform() > choice_spread) {
        position[axis] = centre;
      }
    }
    return position;
  }

  [[nodiscard]] double at(const Position& position) const {
    std::vector<double> exponents(centres_.size());
    for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
      const double value = position[axis];
      if (std::isnan(value)) {
        continue;
      }
      const double inverse = 1 / widths_[axis];
      const auto levels = static_cast<double>(axes_[axis].levels);
      const double peak =
          std::log(axes_[axis].ordered ? inverse * std::numbers::inv_sqrtpi / std::numbers::sqrt2
                                       : choice_spread + (1 - choice_spread) * levels);
      const double miss = std::log(choice_spread);
      const std::vector<double>& column = columns_[axis];
      if (axes_[axis].ordered) {
        for (std::size_t i = 0; i < column.size(); ++i) {
          const double distance = (column[i] - value) * inverse;
          const double term = peak - distance * distance / 2;
          exponents[i] += std::isnan(term) ? 0 : term;
        }
        continue;
      }
      for (std::size_t i = 0; i < column.size(); ++i) {
        const double term = column[i] == value ? peak : miss;
        exponents[i] += std::isnan(column[i]) ? 0 : term;
      }
    }
    double sum = 1;
    for (const double exponent : exponents) {
      sum += exponent > -10 ? std::exp(exponent) : 0;
    }
    return sum / static_cast<double>(centres_.size() + 1);
  }

private:
  std::span<const Axis> axes_;
  std::vector<const Position*> centres_;
  std::vector<double> widths_;
  /// The centres again, by axis, so that the loops over them vectorise.
  std::vector<std::vector<double>> columns_;
};

class Tpe final : public Searcher {
public:
  explicit Tpe(std::size_t startup) : startup_(startup) {}

  [[nodiscard]] bool needs_metric() const override { return true; }

  std::optional<Position> suggest(const Search& search, std::vector<double>& /*memo*/) override {
    // Running and failed trials count as bad, which keeps suggestions away from both.
    std::vector<const Observation*> scored;
    std::vector<const Position*> bad;
    for (const Observation& trial : search.history()) {
      trial.state == Observation::State::scored ? scored.push_back(&trial)
                                                : bad.push_back(&trial.position);
    }
    if (search.history().size() < startup_ || scored.size() < 2) {
      return sobol_point(search);
    }
    const auto split = static_cast<std::ptrdiff_t>(std::min(most_good, (scored.size() + 9) / 10));
    scored.front()->losses.empty() ? sort_best(scored, split) : sort_by_fronts(scored);
    std::vector<const Position*> good;
    for (const Observation* trial : scored) {
      (std::ssize(good) < split ? good : bad).push_back(&trial->position);
    }
    const Density promising(search.axes(), std::move(good));
    const Density rest(search.axes(), std::move(bad));

    Rng rng(search.seed(), Rng::Use::model, search.history().size());
    std::optional<Position> best;
    double best_ratio = 0;
    for (int drawn = 0, admitted = 0; admitted < candidates && drawn < 20 * candidates; ++drawn) {
      Position position = promising.sample(rng);
      if (search.admit(position)) {
        ++admitted;
        if (const double ratio = promising.at(position) / rest.at(position); ratio > best_ratio) {
          best_ratio = ratio;
          best = std::move(position);
        }
      }
    }
    return best;
  }

private:
  static void sort_best(std::vector<const Observation*>& trials, std::ptrdiff_t count) {
    std::ranges::partial_sort(trials, trials.begin() + count, {}, [](const Observation* trial) {
      return std::pair(trial->loss, trial);
    });
  }

  static void sort_by_fronts(std::vector<const Observation*>& trials) {
    std::vector<Losses> losses(trials.size());
    std::ranges::transform(trials, losses.begin(), &Observation::losses);
    // Each loss gets a little of the others. A trial that is barely the best in one, and bad in the
    // rest, would otherwise stay on the front for good.
    for (std::size_t objective = 0; objective < losses.front().size(); ++objective) {
      std::vector<double> sorted(losses.size());
      std::ranges::transform(losses, sorted.begin(),
                             [&](const Losses& one) { return one[objective]; });
      std::ranges::sort(sorted);
      const double scale = sorted[sorted.size() * 3 / 4] - sorted.front();
      for (Losses& one : losses) {
        one[objective] /= scale > 0 ? scale : 1;
      }
    }
    for (Losses& one : losses) {
      const double sum = std::accumulate(one.begin(), one.end(), 0.0);
      std::ranges::transform(one, one.begin(), [&](double loss) { return loss + blend * sum; });
    }
    std::ranges::transform(order_of_merit(losses), trials.begin(),
                           [unsorted = trials](std::size_t index) { return unsorted[index]; });
  }

  std::size_t startup_;
};

}  // namespace

std::unique_ptr<Searcher> make_tpe(std::size_t startup) { return std::make_unique<Tpe>(startup); }

}  // namespace troupe
