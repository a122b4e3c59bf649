#pragma once

// All that uses Eigen, set up to give the same bits on every machine.

#include <cstddef>
#include <span>
#include <vector>

namespace troupe {

struct Matrix {
  Matrix(std::size_t row_count, std::size_t column_count)
      : rows(row_count), columns(column_count), values(row_count * column_count) {}

  std::span<double> row(std::size_t index) { return {values.data() + index * columns, columns}; }
  [[nodiscard]] std::span<const double> row(std::size_t index) const {
    return {values.data() + index * columns, columns};
  }

  std::size_t rows;
  std::size_t columns;
  std::vector<double> values;
};

double dot(std::span<const double> left, std::span<const double> right);

// Both regressions fit an intercept too, and drop it.

/// Minimises |y - Xg|^2 + alpha |g|^2. Where that leaves a choice, g is the shortest.
std::vector<double> ridge_regression(const Matrix& x, std::span<const double> y, double alpha);
/// Minimises |y - Xg|^2 / (2 rows) + alpha |g|_1.
std::vector<double> lasso_regression(const Matrix& x, std::span<const double> y, double alpha);

/// The symmetric root of a covariance. First raises the diagonal of `covariance`, if need be, until
/// its eigenvalues are within a factor of `max_condition`.
Matrix square_root(Matrix& covariance, double max_condition);

}  // namespace troupe
