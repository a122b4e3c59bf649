#pragma once

#include <span>
#include <string_view>

#include "actors/base/error.hpp"

namespace troupe {

namespace pb {
class OptimizerState;
}

/// Moves the parameters up a gradient. Workers repeat these steps on their replicas, so a step must
/// give the same bits on every machine.
class Optimizer {
public:
  static constexpr std::string_view kind = "optimizer";

  virtual ~Optimizer() = default;

  virtual void step(std::span<float> parameters, std::span<const float> gradient) = 0;
  virtual void save(pb::OptimizerState& state) const = 0;
  virtual void load(const pb::OptimizerState& state) = 0;
};

}  // namespace troupe
