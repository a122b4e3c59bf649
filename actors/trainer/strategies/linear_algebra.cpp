#include "actors/trainer/strategies/linear_algebra.hpp"

// Vector widths and cache sizes would change the order of additions.
#define EIGEN_DONT_VECTORIZE
#define EIGEN_NO_CPUID
// A plugin's own Eigen, set up otherwise, must share no symbol with this one.
#define Eigen TroupeEigen
#include <Eigen/Eigenvalues>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace troupe {
namespace {

using Eigen::Index;
using Eigen::MatrixXd;
using Eigen::VectorXd;

/// The transpose, since Eigen stores by columns.
MatrixXd transposed(const Matrix& matrix) {
  [[maybe_unused]] static const bool pinned = [] {
    Eigen::setCpuCacheSizes(32 << 10, 256 << 10, 2 << 20);
    return true;
  }();
  return MatrixXd::Map(matrix.values.data(), static_cast<Index>(matrix.columns),
                       static_cast<Index>(matrix.rows));
}

MatrixXd centered(const Matrix& x) {
  MatrixXd samples = transposed(x).transpose();
  samples.rowwise() -= samples.colwise().mean().eval();
  return samples;
}

VectorXd centered(std::span<const double> y) {
  const auto values = VectorXd::Map(y.data(), static_cast<Index>(y.size()));
  return values.array() - values.mean();
}

/// (gram + alpha)^-1 right, leaving out the directions in which gram is nothing but rounding.
VectorXd solve(const MatrixXd& gram, double alpha, const VectorXd& right) {
  const Eigen::SelfAdjointEigenSolver<MatrixXd> parts(gram);
  const double noise = 1e-12 * parts.eigenvalues().maxCoeff();
  VectorXd along = parts.eigenvectors().transpose() * right;
  for (Index i = 0; i < along.size(); ++i) {
    along[i] = parts.eigenvalues()[i] > noise ? along[i] / (parts.eigenvalues()[i] + alpha) : 0;
  }
  return parts.eigenvectors() * along;
}

}  // namespace

double dot(std::span<const double> left, std::span<const double> right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

std::vector<double> ridge_regression(const Matrix& x, std::span<const double> y, double alpha) {
  const MatrixXd samples = centered(x);
  VectorXd slope;
  if (samples.rows() < samples.cols()) {
    slope = samples.transpose() * solve(samples * samples.transpose(), alpha, centered(y));
  } else {
    slope = solve(samples.transpose() * samples, alpha, samples.transpose() * centered(y));
  }
  return {slope.begin(), slope.end()};
}

/// By coordinate descent.
std::vector<double> lasso_regression(const Matrix& x, std::span<const double> y, double alpha) {
  constexpr int max_sweeps = 1000;
  constexpr double tolerance = 1e-7;
  const MatrixXd samples = centered(x);
  const VectorXd squares = samples.colwise().squaredNorm();
  const double threshold = alpha * static_cast<double>(x.rows);
  VectorXd residual = centered(y);
  VectorXd slope = VectorXd::Zero(samples.cols());
  for (int sweep = 0; sweep < max_sweeps; ++sweep) {
    double largest_change = 0;
    for (Index j = 0; j < slope.size(); ++j) {
      const double pull = samples.col(j).dot(residual) + squares[j] * slope[j];
      const double excess = std::abs(pull) - threshold;
      const double next = excess > 0 ? std::copysign(excess, pull) / squares[j] : 0;
      if (next != slope[j]) {
        residual -= (next - slope[j]) * samples.col(j);
        largest_change = std::max(largest_change, std::abs(next - slope[j]));
        slope[j] = next;
      }
    }
    if (largest_change <= tolerance * slope.cwiseAbs().maxCoeff()) {
      break;
    }
  }
  return {slope.begin(), slope.end()};
}

Matrix square_root(Matrix& covariance, double max_condition) {
  const Eigen::SelfAdjointEigenSolver<MatrixXd> parts(transposed(covariance));
  const VectorXd& variances = parts.eigenvalues();
  const double lift = std::max(0.0, variances.maxCoeff() / max_condition - variances.minCoeff());
  for (std::size_t i = 0; i < covariance.rows; ++i) {
    covariance.row(i)[i] += lift;
  }
  const VectorXd deviations = (variances.array() + lift).sqrt();
  const MatrixXd scaled = parts.eigenvectors() * deviations.asDiagonal();
  Matrix root(covariance.rows, covariance.rows);
  MatrixXd::Map(root.values.data(), scaled.rows(), scaled.rows()) =
      scaled * parts.eigenvectors().transpose();
  return root;
}

}  // namespace troupe
