#include "troupe/normalizer.hpp"

#include <fmt/core.h>

#include <cmath>
#include <stdexcept>
#include <utility>

namespace troupe {
namespace {

void check_size(const Moments& moments, std::size_t size) {
  if (moments.count > 0 && moments.mean.size() != size) {
    throw std::invalid_argument(fmt::format("an observation has {} values, and earlier ones had {}",
                                            size, moments.mean.size()));
  }
}

}  // namespace

// Chan's formula here, and Welford's below, keep the deviation of a constant at exactly zero.
void Moments::merge(const Moments& other) {
  if (count == 0 || other.count == 0) {
    *this = count == 0 ? other : *this;
    return;
  }
  check_size(*this, other.mean.size());
  const double share = other.count / (count + other.count);
  for (std::size_t i = 0; i < mean.size(); ++i) {
    const double gap = other.mean[i] - mean[i];
    mean[i] += share * gap;
    deviation[i] = std::sqrt((1 - share) * (deviation[i] * deviation[i] + share * gap * gap) +
                             share * other.deviation[i] * other.deviation[i]);
  }
  count += other.count;
}

void Normalizer::normalize(std::span<float> observation) {
  check_size(statistics_, observation.size());
  record(observation);
  for (std::size_t i = 0; i < statistics_.mean.size(); ++i) {
    const double deviation = statistics_.deviation[i];
    const double offset = static_cast<double>(observation[i]) - statistics_.mean[i];
    observation[i] = deviation > 0 ? static_cast<float>(offset / deviation) : 0;
  }
}

void Normalizer::record(std::span<const float> observation) {
  check_size(recorded_, observation.size());
  recorded_.mean.resize(observation.size());
  recorded_.deviation.resize(observation.size());
  const double share = 1 / ++recorded_.count;
  for (std::size_t i = 0; i < observation.size(); ++i) {
    const auto value = static_cast<double>(observation[i]);
    const double gap = value - recorded_.mean[i];
    recorded_.mean[i] += share * gap;
    recorded_.deviation[i] += gap * (value - recorded_.mean[i]);
  }
}

void Normalizer::use(Moments statistics) {
  statistics_ = std::move(statistics);
  take_recorded();
}

Moments Normalizer::take_recorded() {
  Moments moments = std::exchange(recorded_, {});
  for (double& squares : moments.deviation) {
    squares = std::sqrt(squares / moments.count);
  }
  moments.merge(std::exchange(summarized_, {}));
  return moments;
}

}  // namespace troupe
