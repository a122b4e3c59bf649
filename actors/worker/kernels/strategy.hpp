#pragma once

#include <span>
#include <string>
#include <string_view>

#include "actors/worker/kernels/population.hpp"
#include "messages/experiment.pb.h"
#include "troupe/optimizer.hpp"

namespace troupe {

/// Says where to sample, and learns from the rewards. Replicas repeat every call, so each must give
/// the same bits on every machine.
class Strategy {
public:
  static constexpr std::string_view kind = "strategy";

  struct Traits {
    bool antithetic = false;
    bool uses_optimizer = false;
    bool uses_shaping = false;
    /// A `tell` costs about a multiplication for each direction and coordinate, and no more.
    bool light = false;
  };

  struct Generation {
    std::uint64_t number;
    /// NaN for an evaluation that failed. Enough of them have not.
    std::span<const double> rewards;
    const Directions& directions;
    Optimizer& optimizer;
    StepSize step_size;
  };

  virtual ~Strategy() = default;

  [[nodiscard]] virtual Traits traits() const = 0;
  [[nodiscard]] virtual std::size_t default_population(std::size_t dimension) const = 0;
  /// Refuses sizes that it cannot work with. An error's key is relative to `train`.
  [[nodiscard]] virtual Result<> check(std::size_t dimension, std::size_t population) const = 0;

  /// `saved` is empty, or comes from `save` under any params.
  virtual void start(const pb::Train& train, std::span<const float> center,
                     std::string_view saved) = 0;
  /// Sets how the next candidates lie around `parameters.values`.
  virtual void ask(Parameters& parameters) const = 0;
  /// Moves the center, given the rewards of the candidates last asked for.
  virtual void tell(const Generation& generation, std::span<float> center) = 0;
  [[nodiscard]] virtual std::string save() const = 0;
};

}  // namespace troupe
