#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace troupe {

/// What a schedule may change from one update to the next.
struct StepSize {
  double lr = 0;
  /// Adam's beta1, for an optimizer that has one.
  std::optional<double> momentum = {};
};

/// Moves the parameters up a gradient. Workers repeat these steps on their replicas, so a step must
/// give the same bits on every machine.
class Optimizer {
public:
  static constexpr std::string_view kind = "optimizer";

  virtual ~Optimizer() = default;

  /// The step size that its own params ask for.
  [[nodiscard]] virtual StepSize base() const = 0;
  virtual void step(std::span<float> parameters, std::span<const float> gradient,
                    const StepSize& size) = 0;
  /// Says how many threads the next steps may use, which must not change their bits.
  virtual void allow_threads(std::size_t /*count*/) {}

  /// All the state that steps leave behind, for checkpoints and replicas.
  [[nodiscard]] virtual std::string save() const { return ""; }
  virtual void restore(std::string_view /*state*/) {}
};

}  // namespace troupe
