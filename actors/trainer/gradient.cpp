#include "actors/trainer/gradient.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace troupe {
namespace {

/// Replaces each value by its rank, scaled to [-1/2, 1/2]. Equal values share their mean rank.
void center_ranks(std::vector<double>& values) {
  std::vector<std::pair<double, std::size_t>> sorted(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    sorted[i] = {values[i], i};
  }
  std::ranges::sort(sorted, {}, &std::pair<double, std::size_t>::first);
  const auto twice_top_rank = static_cast<double>(2 * (values.size() - 1));
  for (std::size_t first = 0, end = 0; first < sorted.size(); first = end) {
    while (end < sorted.size() && sorted[end].first == sorted[first].first) {
      ++end;
    }
    for (std::size_t i = first; i < end; ++i) {
      values[sorted[i].second] = static_cast<double>(first + end - 1) / twice_top_rank - 0.5;
    }
  }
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

std::optional<std::vector<float>> pair_weights(std::span<const double> rewards,
                                               pb::Train::Shaping shaping, double sigma) {
  const auto survives = [&](std::size_t pair) {
    return !std::isnan(rewards[2 * pair]) && !std::isnan(rewards[2 * pair + 1]);
  };
  std::vector<float> weights(rewards.size() / 2);
  std::vector<double> values;
  values.reserve(rewards.size());
  for (std::size_t pair = 0; pair < weights.size(); ++pair) {
    if (survives(pair)) {
      values.push_back(rewards[2 * pair]);
      values.push_back(rewards[2 * pair + 1]);
    }
  }
  if (5 * values.size() < 2 * rewards.size()) {
    return std::nullopt;
  }
  if (shaping == pb::Train::RANK) {
    center_ranks(values);
  } else if (shaping == pb::Train::STANDARDIZE) {
    standardize(values);
  }
  const double divisor = static_cast<double>(values.size()) * sigma;
  constexpr auto largest = static_cast<double>(std::numeric_limits<float>::max());
  for (std::size_t pair = 0, next = 0; pair < weights.size(); ++pair) {
    if (survives(pair)) {
      weights[pair] = static_cast<float>(
          std::clamp((values[next] - values[next + 1]) / divisor, -largest, largest));
      next += 2;
    }
  }
  return weights;
}

pb::GenerationMetrics summarize(std::uint64_t generation, std::span<const double> rewards) {
  // A power of two, so that the sum cannot overflow and is otherwise unchanged.
  constexpr double scale = 0x1p-20;
  double sum = 0;
  double least = std::numeric_limits<double>::infinity();
  double most = -least;
  std::size_t count = 0;
  for (const double reward : rewards) {
    if (!std::isnan(reward)) {
      sum += reward * scale;
      least = std::min(least, reward);
      most = std::max(most, reward);
      ++count;
    }
  }
  pb::GenerationMetrics metrics;
  metrics.set_generation(generation);
  metrics.set_failed(static_cast<std::uint32_t>(rewards.size() - count));
  if (count > 0) {
    metrics.set_reward_mean(sum / static_cast<double>(count) / scale);
    metrics.set_reward_min(least);
    metrics.set_reward_max(most);
  }
  return metrics;
}

}  // namespace troupe
