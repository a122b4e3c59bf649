#pragma once

#include <span>
#include <vector>

namespace troupe {

/// The count, mean and standard deviation of some vectors, for each coordinate.
struct Moments {
  double count = 0;
  std::vector<double> mean = {};
  std::vector<double> deviation = {};

  /// Becomes the moments of both sets of vectors.
  void merge(const Moments& other);
};

/// Standardises what a policy observes. Its statistics stay fixed for a whole generation, after
/// which the trainer adds what the generation saw.
class Normalizer {
public:
  /// Records the vector, and replaces each value by (value - mean) / deviation, or by 0 if it has
  /// never varied. Until the run has statistics, it changes nothing.
  void normalize(std::span<float> observation);
  /// For an objective that normalises by itself.
  void record(std::span<const float> observation);
  void record(const Moments& observations) { summarized_.merge(observations); }
  [[nodiscard]] const Moments& statistics() const { return statistics_; }

  // The worker calls these around evaluations.
  void use(Moments statistics);
  Moments take_recorded();

private:
  Moments statistics_;
  /// Its `deviation` holds the sum of squared differences from the mean.
  Moments recorded_;
  Moments summarized_;
};

}  // namespace troupe
