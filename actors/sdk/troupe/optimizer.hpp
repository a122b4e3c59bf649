#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// What a schedule may change from one update to the next.
struct StepSize {
  double lr = 0;
  /// Adam's beta1, for an optimizer that has one.
  std::optional<double> momentum = {};
};

/// Writes a gradient's coordinates from `offset` on, which is a multiple of 4,096. Several threads
/// may call it at once.
using GradientSource = std::function<void(std::size_t offset, std::span<float> out)>;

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
  /// The same step. Override it to take the gradient a piece at a time, and so save its memory.
  virtual void step_in_pieces(std::span<float> parameters, const GradientSource& gradient,
                              const StepSize& size) {
    std::vector<float> whole(parameters.size());
    gradient(0, whole);
    step(parameters, whole, size);
  }
  /// Says how many threads the next steps may use, which must not change their bits.
  virtual void allow_threads(std::size_t /*count*/) {}

  /// All the state that steps leave behind, for checkpoints and replicas.
  [[nodiscard]] virtual std::string save() const { return ""; }
  virtual void restore(std::string_view /*state*/) {}
  /// Where what `save` would return lies in memory, piece by piece. Override it to spare a large
  /// state that copy.
  [[nodiscard]] virtual std::vector<std::string_view> state_in_place() const { return {}; }
};

}  // namespace troupe
