#pragma once

#include <array>
#include <cstddef>
#include <vector>

namespace troupe::kernels {

/// CartPole-v1 episodes that run side by side, one in each lane, each under its own policy. Lanes
/// never mix, so an episode's result depends on neither its neighbours nor the vector width.
struct CartPoles {
  static constexpr std::size_t lanes = 16;
  static constexpr float step_limit = 500;

  using Row = std::array<float, lanes>;

  /// The policy's layer widths, from 4 inputs to 2 outputs. Hidden layers apply tanh.
  std::vector<std::size_t> widths;
  /// A row for each parameter. Layer by layer: the weights, one output after another, then biases.
  std::vector<Row> parameters;
  /// Room for two of the widest layer.
  std::vector<Row> activations;

  /// Position, velocity, angle and angular velocity.
  std::array<Row, 4> state = {};
  Row steps = {};
  /// 1 while the lane's episode goes on, else 0.
  Row running = {};
};

/// Steps the running episodes until at least one has ended. Some lane must be running.
void run_until_one_ends(CartPoles& carts);

}  // namespace troupe::kernels
