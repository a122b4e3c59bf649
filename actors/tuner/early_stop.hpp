#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "troupe/registry.hpp"

namespace troupe {

/// A trial's losses as it went. Lower is better, and none is NaN.
struct Curve {
  std::vector<double> steps;
  std::vector<double> losses;
  /// Equal steps mean equal training only among curves of one group.
  std::size_t group = 0;
  /// Its latest value is NaN or infinite, so it is about to fail and no measure for others.
  bool diverged = false;
};

class EarlyStop {
public:
  static constexpr std::string_view kind = "early_stop";

  virtual ~EarlyStop() = default;

  /// Whether a trial should end at this point of its curve, which is one of `all`.
  [[nodiscard]] virtual bool stops(const Curve& curve, std::size_t point,
                                   std::span<const Curve> all) const = 0;
};

void register_early_stops(Registry& registry);

}  // namespace troupe
