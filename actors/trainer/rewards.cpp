#include "actors/trainer/rewards.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace troupe {
namespace {

/// A power of two, so that a sum of values times this cannot overflow and is otherwise unchanged.
constexpr double sum_scale = 0x1p-20;

using Ranked = std::pair<double, std::size_t>;

/// Workers wait for this. Dealing the values into buckets first puts them nearly in order, which
/// spares the sort most of its mispredicted branches.
std::vector<Ranked> sorted_with_indices(std::span<const double> values) {
  std::vector<Ranked> sorted(values.size());
  if (values.empty()) {
    return sorted;
  }
  const auto range = std::ranges::minmax(values);
  const auto last = static_cast<double>(2 * values.size());
  const double scale = last / (range.max - range.min);
  const auto bucket_of = [&](double value) {
    // An empty or infinite range gives NaN, which this takes for the last bucket.
    return static_cast<std::uint32_t>(std::min(last, (value - range.min) * scale));
  };
  std::vector<std::uint32_t> ends(2 * values.size() + 1);
  for (const double value : values) {
    ++ends[bucket_of(value)];
  }
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  for (std::size_t i = 0; i < values.size(); ++i) {
    sorted[--ends[bucket_of(values[i])]] = {values[i], i};
  }
  std::ranges::sort(sorted, {}, &Ranked::first);
  return sorted;
}

/// Calls `visit(first, ties)` for each run of equal values, from the least up. `first` values are
/// less than these, and `ties` holds each with its index.
template <class Visit>
void for_each_rank(std::span<const double> values, const Visit& visit) {
  const std::vector<Ranked> sorted = sorted_with_indices(values);
  for (std::size_t first = 0, end = 0; first < sorted.size(); first = end) {
    while (end < sorted.size() && sorted[end].first == sorted[first].first) {
      ++end;
    }
    visit(first, std::span<const Ranked>(sorted).subspan(first, end - first));
  }
}

/// Replaces each value by its rank, scaled to [-1/2, 1/2]. Equal values share their mean rank.
void center_ranks(std::vector<double>& values) {
  const auto twice_top_rank = static_cast<double>(2 * std::max<std::size_t>(values.size() - 1, 1));
  for_each_rank(values, [&](std::size_t first, std::span<const Ranked> ties) {
    for (const auto& [value, index] : ties) {
      values[index] = static_cast<double>(2 * first + ties.size() - 1) / twice_top_rank - 0.5;
    }
  });
}

bool survives(std::span<const double> rewards, std::size_t direction, bool antithetic) {
  return antithetic ? !std::isnan(rewards[2 * direction]) && !std::isnan(rewards[2 * direction + 1])
                    : !std::isnan(rewards[direction]);
}

void standardize(std::vector<double>& values) {
  constexpr double least_deviation = 1e-5;
  // Squares of a penalty such as -1e300 would overflow. A power of two scales without rounding.
  const bool huge =
      std::ranges::any_of(values, [](double value) { return std::abs(value) > 1e140; });
  const auto count = static_cast<double>(values.size());
  double sum = 0;
  for (double& value : values) {
    value *= huge ? 0x1p-540 : 1;
    sum += value;
  }
  double squares = 0;
  for (double& value : values) {
    value -= sum / count;
    squares += value * value;
  }
  // The center counts as one more sample, as in ml-compiler-opt.
  const double deviation =
      std::max(std::sqrt(squares / (count + 1)), huge ? 1e-100 : least_deviation);
  for (double& value : values) {
    value /= deviation;
  }
}

}  // namespace

Survivors::Survivors(std::span<const double> rewards, bool antithetic) {
  const std::size_t width = antithetic ? 2 : 1;
  directions.reserve(rewards.size() / width);
  values.reserve(rewards.size());
  for (std::size_t direction = 0; direction < rewards.size() / width; ++direction) {
    if (survives(rewards, direction, antithetic)) {
      directions.push_back(direction);
      for (const double reward : rewards.subspan(direction * width, width)) {
        values.push_back(reward);
      }
    }
  }
}

void Survivors::shape(pb::Train::Shaping shaping) {
  if (shaping == pb::Train::RANK) {
    center_ranks(values);
  } else if (shaping == pb::Train::STANDARDIZE) {
    standardize(values);
  }
}

std::vector<std::size_t> Survivors::top(std::size_t count) const {
  std::vector<std::size_t> kept(directions.size());
  std::iota(kept.begin(), kept.end(), 0);
  if (count > 0 && count < kept.size()) {
    const std::size_t width = values.size() / directions.size();
    std::ranges::stable_sort(kept, std::greater(), [&](std::size_t i) {
      return std::ranges::max(std::span(values).subspan(i * width, width));
    });
    kept.resize(count);
  }
  return kept;
}

float saturated(double value) {
  constexpr auto largest = static_cast<double>(std::numeric_limits<float>::max());
  return static_cast<float>(std::clamp(value, -largest, largest));
}

bool enough_survive(std::span<const double> rewards, bool antithetic) {
  const std::size_t directions = rewards.size() / (antithetic ? 2 : 1);
  std::size_t survivors = 0;
  for (std::size_t direction = 0; direction < directions; ++direction) {
    survivors += survives(rewards, direction, antithetic) ? 1 : 0;
  }
  return 5 * survivors >= 2 * directions;
}

double mean_of(std::span<const double> values) {
  // Equal values must give exactly that value, or they would seem to have a slope.
  double sum = 0;
  for (const double value : values) {
    sum += value * sum_scale - values.front() * sum_scale;
  }
  return (values.front() * sum_scale + sum / static_cast<double>(values.size())) / sum_scale;
}

std::vector<double> weights_by_rank(std::span<const double> values,
                                    std::span<const double> weights) {
  std::vector<double> given(values.size());
  for_each_rank(values, [&](std::size_t first, std::span<const Ranked> ties) {
    const double shared =
        mean_of(weights.subspan(values.size() - first - ties.size(), ties.size()));
    for (const auto& [value, index] : ties) {
      given[index] = shared;
    }
  });
  return given;
}

pb::GenerationMetrics summarize(std::uint64_t generation, std::span<const double> rewards) {
  double sum = 0;
  double least = std::numeric_limits<double>::infinity();
  double most = -least;
  std::size_t count = 0;
  for (const double reward : rewards) {
    if (!std::isnan(reward)) {
      sum += reward * sum_scale;
      least = std::min(least, reward);
      most = std::max(most, reward);
      ++count;
    }
  }
  pb::GenerationMetrics metrics;
  metrics.set_generation(generation);
  metrics.set_failed(static_cast<std::uint32_t>(rewards.size() - count));
  if (count > 0) {
    metrics.set_reward_mean(sum / static_cast<double>(count) / sum_scale);
    metrics.set_reward_min(least);
    metrics.set_reward_max(most);
  }
  return metrics;
}

}  // namespace troupe
