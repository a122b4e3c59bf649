#pragma once

#include <memory>
#include <span>
#include <vector>

#include "troupe/searcher.hpp"

namespace troupe {

/// Regression whose kernel has two parts: a Matérn 5/2 over all axes, and a sum of kernels on one
/// axis each. The second learns from every trial what one setting does by itself.
class GaussianProcess {
public:
  struct Prediction {
    double mean;
    double deviation;
  };

  /// Logarithms: the Matérn's length on each axis, the sum's length on each, the weights of both
  /// parts, and the noise.
  using Settings = std::vector<double>;

  static Settings default_settings(std::size_t axes);

  /// `values` should have mean 0 and deviation 1.
  GaussianProcess(std::span<const Axis> axes, std::span<const Position* const> positions,
                  std::span<const double> values);
  GaussianProcess(const GaussianProcess&) = delete;
  GaussianProcess& operator=(const GaussianProcess&) = delete;
  ~GaussianProcess();

  /// Makes the settings more probable, with about this many evaluations, and adopts them. Returns
  /// the logarithm of their probability.
  double fit(Settings& settings, int evaluations);

  /// The logarithm of the likelihood that other values would have, at their best scale.
  [[nodiscard]] double evidence_for(std::span<const double> values) const;

  [[nodiscard]] Prediction predict(const Position& position) const;
  /// Takes it that a trial there will come out as predicted, which leaves nothing to learn nearby.
  void believe(const Position& position);

private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace troupe
