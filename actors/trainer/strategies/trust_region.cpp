#include "actors/trainer/strategies/trust_region.hpp"

#include <algorithm>
#include <cmath>

namespace troupe {
namespace {

using Vector = std::vector<double>;

constexpr double max_radius = 1e30;

double length(const Vector& vector) { return std::sqrt(dot(vector, vector)); }

Vector plus(Vector sum, double factor, std::span<const double> term) {
  for (std::size_t i = 0; i < sum.size(); ++i) {
    sum[i] += factor * term[i];
  }
  return sum;
}

/// q(step) = g'step + step'H step / 2
class Quadratic {
public:
  struct Point {
    Vector step;
    double gain;
    Vector slope;
  };

  Quadratic(const pb::TrustRegionState& state, const TrustRegion::Perturbations& perturbations)
      : state_(state), gradient_(state.gradient().begin(), state.gradient().end()) {
    rows_.reserve(state.curvature_size());
    for (const pb::Curvature& part : state.curvature()) {
      rows_.push_back(perturbations(part.generation(), part.weights_size()));
    }
  }

  /// By projected gradient ascent from zero.
  [[nodiscard]] Point maximize(const pb::TrustRegionParams& params) const {
    Point point{Vector(gradient_.size()), 0, gradient_};
    for (std::uint32_t iteration = 0; iteration < params.subproblem_maxiter(); ++iteration) {
      Point next = climb(point);
      const double movement = length(plus(next.step, -1, point.step));
      point = std::move(next);
      if (movement <= params.sub_termination()) {
        break;
      }
    }
    return point;
  }

private:
  /// Halves a stride as wide as the region until it gains enough of what the slope promises.
  [[nodiscard]] Point climb(const Point& from) const {
    constexpr int max_halvings = 30;
    constexpr double enough = 0.3;
    const double steepness = length(from.slope);
    for (int halvings = 0; steepness > 0 && halvings < max_halvings; ++halvings) {
      const double stride = std::ldexp(2 * state_.radius(), -halvings);
      Point next = within_region(plus(from.step, stride / steepness, from.slope));
      if (next.gain >= from.gain + enough * dot(from.slope, plus(next.step, -1, from.step))) {
        return next;
      }
    }
    return from;
  }

  [[nodiscard]] Point within_region(Vector step) const {
    const double shrink = std::min(1.0, state_.radius() / length(step));
    for (double& value : step) {
      value *= shrink;
    }
    Point point{{}, dot(gradient_, step), gradient_};
    for (int part = 0; part < state_.curvature_size(); ++part) {
      const auto& weights = state_.curvature(part).weights();
      for (int i = 0; i < weights.size(); ++i) {
        const double along = dot(rows_[part].row(i), step);
        point.gain += weights[i] * along * along / 2;
        point.slope = plus(std::move(point.slope), weights[i] * along, rows_[part].row(i));
      }
    }
    point.step = std::move(step);
    return point;
  }

  const pb::TrustRegionState& state_;
  Vector gradient_;
  std::vector<Matrix> rows_;
};

void halve(pb::Curvature& curvature) {
  for (double& weight : *curvature.mutable_weights()) {
    weight /= 2;
  }
}

}  // namespace

TrustRegion::TrustRegion(pb::TrustRegionParams params, pb::TrustRegionState state)
    : params_(std::move(params)), state_(std::move(state)) {
  if (!state_.has_radius()) {
    state_.set_radius(params_.init_radius());
  }
}

void TrustRegion::step(Estimate estimate, const Perturbations& perturbations,
                       std::span<float> center) {
  if (state_.has_reward() && !state_.returned() && !judge(estimate.reward)) {
    std::ranges::copy(state_.parameters(), center.begin());
    state_.set_returned(true);
    return;
  }
  accept(std::move(estimate), center);
  const Quadratic::Point top = Quadratic(state_, perturbations).maximize(params_);
  state_.set_predicted_gain(top.gain);
  for (std::size_t i = 0; i < center.size(); ++i) {
    center[i] += static_cast<float>(top.step[i]);
  }
}

bool TrustRegion::judge(double reward) {
  const double gain = reward - state_.reward();
  const double loss = -gain / std::max(std::abs(state_.reward()), 1e-8);
  double factor = 1;
  if (gain > 0) {
    const double predicted = state_.predicted_gain();
    factor =
        predicted > 0 && gain / predicted > params_.grow_threshold() ? params_.grow_factor() : 1;
  } else if (loss > params_.reject_threshold()) {
    factor = params_.reject_factor();
  } else if (loss > params_.shrink_neg_threshold()) {
    factor = params_.shrink_factor();
  }
  state_.set_radius(std::clamp(state_.radius() * factor, params_.minimum_radius(), max_radius));
  return loss <= params_.reject_threshold();
}

/// After a return, there are two estimates of one point, which count equally.
void TrustRegion::accept(Estimate estimate, std::span<const float> center) {
  auto& curvature = *state_.mutable_curvature();
  if (state_.returned()) {
    estimate.reward = estimate.reward / 2 + state_.reward() / 2;
    for (int i = 0; i < state_.gradient_size(); ++i) {
      estimate.gradient[i] = estimate.gradient[i] / 2 + state_.gradient(i) / 2;
    }
    halve(estimate.curvature);
    std::ranges::for_each(curvature, halve);
    curvature.DeleteSubrange(0, std::max(0, curvature.size() + 1 - max_pooled));
  } else {
    curvature.Clear();
  }
  curvature.Add(std::move(estimate.curvature));
  state_.set_returned(false);
  state_.set_reward(estimate.reward);
  state_.mutable_gradient()->Assign(estimate.gradient.begin(), estimate.gradient.end());
  state_.mutable_parameters()->Assign(center.begin(), center.end());
}

}  // namespace troupe
