#include "actors/tuner/searchers/gaussian_process.hpp"

// A plugin's own Eigen, set up otherwise, must share no symbol with this one.
#define Eigen TroupeTunerEigen
#include <Eigen/Cholesky>

#include <cmath>
#include <limits>

namespace troupe {
namespace {

using Eigen::ArrayXd;
using Eigen::ArrayXXd;
using Eigen::Index;
using Eigen::MatrixXd;
using Eigen::VectorXd;

constexpr double least_noise = 1e-8;
constexpr double root_five = 2.23606797749979;
/// The variance of the values' common level.
constexpr double level = 1;

double coordinate(double value) { return std::isnan(value) ? 0.5 : value; }

/// Of each setting's normal prior.
VectorXd prior_widths(Index axes) {
  VectorXd widths = VectorXd::Constant(2 * axes + 3, 0.8);
  widths.tail(3) << 2.5, 2.5, 4;
  return widths;
}

struct Kernel {
  Kernel(const VectorXd& settings, Index axes)
      : joint((-2 * settings.head(axes)).array().exp()),
        single((-2 * settings.segment(axes, axes)).array().exp() / 4),
        joint_weight(std::exp(settings[2 * axes])),
        single_weight(std::exp(settings[2 * axes + 1]) / static_cast<double>(axes)),
        noise(least_noise + std::exp(settings[2 * axes + 2])) {}

  /// `squares` has a row of squared distances for each pair of points.
  [[nodiscard]] ArrayXd of(const ArrayXXd& squares) const {
    const ArrayXd distance = root_five * (squares.matrix() * joint.matrix()).array().sqrt();
    ArrayXd sum = level + joint_weight * (1 + distance + distance.square() / 3) * (-distance).exp();
    for (Index axis = 0; axis < squares.cols(); ++axis) {
      sum += single_weight / (1 + squares.col(axis) * single[axis]).square();
    }
    return sum;
  }

  [[nodiscard]] double variance() const {
    return level + joint_weight + single_weight * static_cast<double>(single.size());
  }

  /// The inverse squares of the lengths.
  ArrayXd joint;
  ArrayXd single;
  double joint_weight;
  double single_weight;
  double noise;
};

}  // namespace

struct GaussianProcess::State {
  [[nodiscard]] ArrayXXd squares_to(const ArrayXd& point, Index rows) const {
    ArrayXXd squares(rows, points.cols());
    for (Index axis = 0; axis < points.cols(); ++axis) {
      squares.col(axis) = (points.col(axis).head(rows) - point[axis]).square();
      if (!axes[axis].ordered) {
        squares.col(axis) = (squares.col(axis) > 0).cast<double>() / 4;
      }
    }
    return squares;
  }

  /// Adopts the settings. False if the covariance cannot be factored.
  bool factor(const VectorXd& settings) {
    const Index count = points.rows();
    kernel = std::make_unique<Kernel>(settings, points.cols());
    const Kernel& now = *kernel;
    const ArrayXd entries = now.of(pairs);
    lower.resize(count, count);
    for (Index row = 0; row < count; ++row) {
      lower.row(row).head(row) = entries.segment(row * (row - 1) / 2, row);
      lower(row, row) = now.variance() * (1 + 1e-12) + now.noise;
    }
    if (Eigen::LLT<Eigen::Ref<MatrixXd>>(lower).info() != Eigen::Success) {
      return false;
    }
    whitened = lower.triangularView<Eigen::Lower>().solve(values);
    return true;
  }

  /// The negative logarithm of the settings' probability.
  double cost(const VectorXd& settings) {
    if (!factor(settings)) {
      return std::numeric_limits<double>::infinity();
    }
    return whitened.squaredNorm() / 2 + lower.diagonal().array().log().sum() +
           (settings - prior).cwiseQuotient(widths).squaredNorm() / 2;
  }

  /// Of the cost, at the settings that were last factored.
  [[nodiscard]] VectorXd gradient(const VectorXd& settings, const Kernel& now) const {
    const Index count = points.rows();
    const Index axis_count = points.cols();
    MatrixXd inverse_lower = MatrixXd::Identity(count, count);
    lower.triangularView<Eigen::Lower>().solveInPlace(inverse_lower);
    const VectorXd alpha = inverse_lower.transpose() * whitened;
    ArrayXd weights(pairs.rows());
    double trace = 0;
    for (Index row = 0; row < count; ++row) {
      const auto below = inverse_lower.bottomRows(count - row);
      weights.segment(row * (row - 1) / 2, row) =
          below.leftCols(row).transpose() * below.col(row) - alpha[row] * alpha.head(row);
      trace += (below.col(row).squaredNorm() - alpha[row] * alpha[row]) / 2;
    }
    VectorXd slope = (settings - prior).cwiseQuotient(widths.cwiseAbs2());
    const ArrayXd distance = root_five * (pairs.matrix() * now.joint.matrix()).array().sqrt();
    const ArrayXd decay = now.joint_weight * weights * (-distance).exp();
    const ArrayXd by_length = decay * (1 + distance) * 5 / 3;
    slope[2 * axis_count] +=
        (decay * (1 + distance + distance.square() / 3)).sum() + trace * now.joint_weight;
    for (Index axis = 0; axis < axis_count; ++axis) {
      const ArrayXd share = 1 / (1 + pairs.col(axis) * now.single[axis]);
      const ArrayXd part = now.single_weight * weights * share.square();
      slope[axis] += (by_length * pairs.col(axis)).sum() * now.joint[axis];
      slope[axis_count + axis] += 4 * (part * (1 - share)).sum();
      slope[2 * axis_count + 1] += part.sum() + trace * now.single_weight;
    }
    slope[2 * axis_count + 2] += trace * (now.noise - least_noise);
    return slope;
  }

  [[nodiscard]] VectorXd projection_of(const ArrayXd& point, const Kernel& now) const {
    return lower.triangularView<Eigen::Lower>().solve(
        now.of(squares_to(point, points.rows())).matrix());
  }

  std::span<const Axis> axes;
  ArrayXXd points;
  VectorXd values;
  /// Below the diagonal, row by row.
  ArrayXXd pairs;
  VectorXd prior;
  VectorXd widths;

  std::unique_ptr<const Kernel> kernel;
  MatrixXd lower;
  VectorXd whitened;
};

GaussianProcess::Settings GaussianProcess::default_settings(std::size_t axes) {
  Settings settings(axes, std::log(0.25 * std::sqrt(static_cast<double>(axes))));
  settings.resize(2 * axes, std::log(0.25));
  settings.insert(settings.end(), {std::log(0.7), std::log(0.5), std::log(1e-4)});
  return settings;
}

GaussianProcess::GaussianProcess(std::span<const Axis> axes,
                                 std::span<const Position* const> positions,
                                 std::span<const double> values)
    : state_(std::make_unique<State>()) {
  State& state = *state_;
  const auto count = std::ssize(positions);
  state.axes = axes;
  state.values = VectorXd::Map(values.data(), count);
  state.points.resize(count, std::ssize(axes));
  state.pairs.resize(count * (count - 1) / 2, std::ssize(axes));
  for (Index row = 0; row < count; ++row) {
    const ArrayXd point =
        ArrayXd::Map(positions[row]->data(), std::ssize(axes)).unaryExpr(&coordinate);
    state.points.row(row) = point;
    state.pairs.middleRows(row * (row - 1) / 2, row) = state.squares_to(point, row);
  }
  const Settings prior = default_settings(axes.size());
  state.prior = VectorXd::Map(prior.data(), std::ssize(prior));
  state.widths = prior_widths(std::ssize(axes));
}

GaussianProcess::~GaussianProcess() = default;

/// BFGS, with steps that are cut back until they gain.
double GaussianProcess::fit(Settings& settings, int evaluations) {
  State& state = *state_;
  const Index size = std::ssize(settings);
  Eigen::Map<VectorXd> best(settings.data(), size);
  double cost = state.cost(best);
  for (best = std::isfinite(cost) ? VectorXd(best) : state.prior; !std::isfinite(cost);) {
    cost = state.cost(best);
    best[size - 1] += std::isfinite(cost) ? 0 : 2;
  }
  MatrixXd inverse_curvature = (state.widths.cwiseAbs2() / 8).asDiagonal();
  VectorXd slope;
  VectorXd step;
  bool adopted = true;
  while (evaluations > 0 && adopted) {
    const VectorXd new_slope = state.gradient(best, Kernel(best, state.points.cols()));
    if (const VectorXd change = step.size() > 0 ? VectorXd(new_slope - slope) : VectorXd();
        step.size() > 0 && change.dot(step) > 1e-10) {
      const MatrixXd turn =
          MatrixXd::Identity(size, size) - step * change.transpose() / change.dot(step);
      inverse_curvature =
          turn * inverse_curvature * turn.transpose() + step * step.transpose() / change.dot(step);
    }
    slope = new_slope;
    step = -inverse_curvature * slope;
    step /= std::max(1.0, step.cwiseAbs().maxCoeff());
    if (-step.dot(slope) < 0.02) {
      break;
    }
    for (adopted = false; !adopted && evaluations > 0; --evaluations) {
      const double tried = state.cost(best + step);
      adopted = tried < cost;
      cost = std::min(cost, tried);
      adopted ? void(best += step) : void(step /= 4);
    }
  }
  if (!adopted) {
    state.factor(best);
  }
  return -cost;
}

double GaussianProcess::evidence_for(std::span<const double> values) const {
  const VectorXd whitened = state_->lower.triangularView<Eigen::Lower>().solve(
      VectorXd::Map(values.data(), std::ssize(values)));
  return -static_cast<double>(values.size()) / 2 * std::log(whitened.squaredNorm() + 1e-300);
}

GaussianProcess::Prediction GaussianProcess::predict(const Position& position) const {
  const State& state = *state_;
  const Kernel& kernel = *state.kernel;
  const VectorXd projection = state.projection_of(
      ArrayXd::Map(position.data(), std::ssize(position)).unaryExpr(&coordinate), kernel);
  return {projection.dot(state.whitened),
          std::sqrt(std::max(1e-14, kernel.variance() - projection.squaredNorm()))};
}

void GaussianProcess::believe(const Position& position) {
  State& state = *state_;
  const Kernel& kernel = *state.kernel;
  const ArrayXd point = ArrayXd::Map(position.data(), std::ssize(position)).unaryExpr(&coordinate);
  const VectorXd projection = state.projection_of(point, kernel);
  const Index last = state.points.rows();
  state.points.conservativeResize(last + 1, Eigen::NoChange);
  state.points.row(last) = point;
  state.lower.conservativeResize(last + 1, last + 1);
  state.lower.row(last).head(last) = projection;
  state.lower(last, last) =
      std::sqrt(std::max(0.0, kernel.variance() - projection.squaredNorm()) + kernel.noise);
  state.whitened.conservativeResize(last + 1);
  state.whitened[last] = 0;
}

}  // namespace troupe
