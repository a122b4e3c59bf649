#include "actors/tuner/ranking.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "actors/base/text.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/experiment/trial_rows.hpp"
#include "actors/tuner/searchers/rng.hpp"

namespace troupe {
namespace {

bool is_complete(const pb::Trial& trial) {
  return trial.status() == pb::Run::SUCCEEDED && has_value(trial) && !trial.outside();
}

bool was_stopped(const pb::Trial& trial) {
  return trial.status() == pb::Run::STOPPED && has_value(trial) && !trial.outside();
}

bool may_win_within(const pb::Budget& budget, const pb::Trial& trial) {
  const bool overtrained = !trial.source().empty() && trial.budget() > budget.max();
  return has_value(trial) && trial.status() != pb::Run::FAILED && !trial.outside() && !overtrained;
}

/// From 0 to 1. Equal values get equal places, and NaN stays.
std::vector<double> places_of(std::vector<double> values) {
  std::vector<double> sorted = values;
  std::erase_if(sorted, [](double value) { return std::isnan(value); });
  std::ranges::sort(sorted);
  for (double& value : values) {
    const auto below = std::ranges::lower_bound(sorted, value) - sorted.begin();
    value =
        std::isnan(value) ? value : static_cast<double>(below) / static_cast<double>(sorted.size());
  }
  return values;
}

/// Losses after different amounts of training do not compare. So each trial counts by how far it
/// has been promoted, and then by its place among those that got as far.
std::vector<double> places_by_budget(int metric, const pb::Tune& tune,
                                     std::span<const pb::Trial> trials) {
  std::vector<std::pair<std::pair<double, double>, std::size_t>> keys;
  for (std::size_t i = 0; i < trials.size(); ++i) {
    const pb::Trial& trial = trials[i];
    if (metric < trial.values_size()) {
      keys.push_back({{-trial.budget(), loss_of(tune.metric(metric), trial.values(metric))}, i});
    } else if (!is_finished(trial) && !trial.stages().empty()) {
      const pb::Stage& last = *trial.stages().rbegin();
      keys.push_back({{-(last.budget() + trial.budget()) / 2,
                       loss_of(tune.metric(metric), last.values(metric))},
                      i});
    }
  }
  std::ranges::sort(keys);
  std::vector<double> places(trials.size(), NAN);
  for (double place = 0; const auto& [key, index] : keys) {
    places[index] = place++ / static_cast<double>(keys.size());
  }
  return places;
}

/// A forest of trees with random cuts, which credits each cut's gain to its column.
class Forest {
public:
  Forest(const std::vector<std::vector<double>>& columns, const std::vector<double>& target)
      : columns_(columns), target_(target), gains_(columns.size()) {}

  std::vector<double> grow() {
    constexpr int trees = 64;
    std::vector<std::size_t> rows(target_.size());
    std::iota(rows.begin(), rows.end(), 0);
    for (int tree = 0; tree < trees; ++tree) {
      split(rows, 0);
    }
    return gains_;
  }

private:
  void split(std::span<std::size_t> rows, int depth) {
    constexpr int deepest = 10;
    if (rows.size() < 4 || depth == deepest) {
      return;
    }
    double best_gain = 1e-12;
    std::optional<std::pair<std::size_t, double>> best;
    for (std::size_t column = 0; column < columns_.size(); ++column) {
      const double cut = columns_[column][rows[rng_.below(rows.size())]];
      std::array<double, 2> counts{};
      std::array<double, 2> sums{};
      for (const std::size_t row : rows) {
        const std::size_t side = columns_[column][row] < cut ? 0 : 1;
        counts.at(side) += 1;
        sums.at(side) += target_[row];
      }
      const double gap = counts[0] == 0 ? 0 : sums[0] / counts[0] - sums[1] / counts[1];
      if (const double gain = gap * gap * counts[0] * counts[1] / (counts[0] + counts[1]);
          gain > best_gain) {
        best_gain = gain;
        best = {column, cut};
      }
    }
    if (!best) {
      split(rows, depth + 1);
      return;
    }
    gains_[best->first] += best_gain;
    const auto upper = std::ranges::partition(
        rows, [this, at = *best](std::size_t row) { return columns_[at.first][row] < at.second; });
    split(rows.first(rows.size() - upper.size()), depth + 1);
    split(rows.last(upper.size()), depth + 1);
  }

  const std::vector<std::vector<double>>& columns_;
  const std::vector<double>& target_;
  std::vector<double> gains_;
  Rng rng_{0, Rng::Use::importance, 0};
};

}  // namespace

double loss_of(const pb::Metric& metric, double value) {
  return metric.goal() == pb::Metric::MAXIMIZE ? -value : value;
}

Losses losses_of(const pb::Tune& tune, const google::protobuf::RepeatedField<double>& values) {
  Losses losses(tune.metric_size(), HUGE_VAL);
  for (int i = 0; i < std::min(tune.metric_size(), values.size()); ++i) {
    losses[i] = loss_of(tune.metric(i), values[i]);
  }
  return losses;
}

bool spoils_the_search(const pb::Trial& trial) {
  return trial.status() == pb::Run::FAILED && trial.shared_model();
}

std::vector<const pb::Trial*> rank_trials(const pb::Tune& tune, std::span<const pb::Trial> trials) {
  if (tune.metric().empty() || std::ranges::any_of(trials, spoils_the_search)) {
    return {};
  }
  const bool stopped_count =
      tune.metric(0).take() == pb::Metric::BEST || std::ranges::none_of(trials, is_complete);
  std::vector<std::tuple<double, Losses, const pb::Trial*>> scored;
  for (const pb::Trial& trial : trials) {
    if (tune.has_budget() ? may_win_within(tune.budget(), trial)
                          : is_complete(trial) || (stopped_count && was_stopped(trial))) {
      scored.emplace_back(-trial.budget(), losses_of(tune, trial.values()), &trial);
    }
  }
  std::ranges::sort(scored);
  std::vector<const pb::Trial*> ranked(scored.size());
  std::ranges::transform(scored, ranked.begin(),
                         [](const auto& entry) { return std::get<const pb::Trial*>(entry); });
  return ranked;
}

std::vector<const pb::Trial*> stopped_above_winner(const pb::Tune& tune,
                                                   std::span<const pb::Trial> trials) {
  const std::vector<const pb::Trial*> ranked = rank_trials(tune, trials);
  const auto loss = [&](const pb::Trial* trial) {
    return loss_of(tune.metric(0), trial->values(0));
  };
  std::vector<const pb::Trial*> better;
  for (const pb::Trial& trial : trials) {
    if (!ranked.empty() && !tune.has_budget() && was_stopped(trial) &&
        loss(&trial) < loss(ranked.front())) {
      better.push_back(&trial);
    }
  }
  std::ranges::stable_sort(better, {}, loss);
  return better;
}

std::vector<const pb::Trial*> pareto_front(const pb::Tune& tune,
                                           std::span<const pb::Trial> trials) {
  std::vector<const pb::Trial*> front;
  std::vector<Losses> front_losses;
  // In this order, only an earlier trial can beat a later one.
  for (const pb::Trial* trial : rank_trials(tune, trials)) {
    const Losses losses = losses_of(tune, trial->values());
    if ((front.empty() || trial->budget() == front.front()->budget()) &&
        std::ranges::none_of(front_losses,
                             [&](const Losses& other) { return dominates(other, losses); })) {
      front.push_back(trial);
      front_losses.push_back(losses);
    }
  }
  return front;
}

/// One that was stopped early might have got better, but is not taken for a good one.
std::vector<double> losses_for_search(int metric, const pb::Tune& tune,
                                      std::span<const pb::Trial> trials) {
  if (tune.has_budget()) {
    return places_by_budget(metric, tune, trials);
  }
  std::vector<double> losses(trials.size(), NAN);
  std::vector<double> complete;
  for (std::size_t i = 0; i < trials.size(); ++i) {
    if (metric < trials[i].values_size()) {
      losses[i] = loss_of(tune.metric(metric), trials[i].values(metric));
      if (trials[i].status() == pb::Run::SUCCEEDED) {
        complete.push_back(losses[i]);
      }
    }
  }
  if (!tune.has_early_stop() || complete.empty()) {
    return losses;
  }
  const auto middle = complete.begin() + std::ssize(complete) / 2;
  std::ranges::nth_element(complete, middle);
  for (std::size_t i = 0; i < trials.size(); ++i) {
    if (trials[i].status() == pb::Run::STOPPED && !std::isnan(losses[i])) {
      losses[i] = std::max(losses[i], *middle);
    }
  }
  return losses;
}

/// As in ParEGO: the worst of their weighted places.
std::vector<double> combined_losses(std::span<const std::vector<double>> by_metric,
                                    std::uint64_t seed) {
  const std::size_t trials = by_metric.front().size();
  Rng rng(seed, Rng::Use::weights, trials);
  std::vector<double> worst(trials);
  std::vector<double> sum(trials);
  for (const std::vector<double>& losses : by_metric) {
    const double weight = -std::log(1 - rng.uniform());
    const std::vector<double> places = places_of(losses);
    for (std::size_t i = 0; i < trials; ++i) {
      worst[i] = std::max(worst[i], weight * places[i]);
      sum[i] += weight * places[i];
    }
  }
  std::ranges::transform(worst, sum, sum.begin(), [](double a, double b) { return a + b / 20; });
  return sum;
}

std::vector<std::pair<std::string, double>> importance(std::span<const pb::Trial> trials) {
  constexpr std::size_t fewest = 5;
  std::vector<const pb::Trial*> scored;
  std::vector<double> target;
  for (const pb::Trial& trial : trials) {
    if (has_value(trial) && !trial.has_parent()) {
      scored.push_back(&trial);
      // Only after their first stage have all trials with a budget trained equally long.
      target.push_back(trial.stages().empty() ? trial.values(0) : trial.stages(0).values(0));
    }
  }
  std::vector<std::string> names;
  std::vector<std::vector<double>> columns;
  std::map<std::string, double> codes;
  for (std::size_t row = 0; row < scored.size(); ++row) {
    const pb::Trial trial = unpacked(*scored[row]);
    for (const pb::Value& value : trial.point().values()) {
      const auto column =
          static_cast<std::size_t>(std::ranges::find(names, value.name()) - names.begin());
      if (column == names.size()) {
        names.push_back(value.name());
        columns.emplace_back(scored.size(), -HUGE_VAL);
      }
      const auto number = parse_number(value.json());
      columns[column][row] =
          number ? *number : codes.try_emplace(value.json(), codes.size()).first->second;
    }
  }
  const std::vector<double> places = places_of(target);
  const std::vector<double> gains = Forest(columns, places).grow();
  const double total = std::accumulate(gains.begin(), gains.end(), 0.0);
  std::vector<std::pair<std::string, double>> shares;
  for (std::size_t i = 0; i < names.size() && total > 0 && scored.size() >= fewest; ++i) {
    shares.emplace_back(names[i], gains[i] / total);
  }
  std::ranges::stable_sort(shares, std::greater(), [](const auto& entry) { return entry.second; });
  return shares;
}

}  // namespace troupe
