#include "actors/worker/kernels/cartpole.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "actors/worker/kernels/noise.hpp"
#include "actors/worker/objectives/objectives.hpp"
#include "messages/parts.pb.h"
#include "troupe/objective.hpp"

namespace troupe {
namespace {

using kernels::CartPoles;

constexpr std::size_t max_dimension = 2'000'000;
constexpr std::size_t report_episodes = 100;

class CartPole final : public Objective {
public:
  explicit CartPole(const pb::CartPoleParams& params) : episodes_(params.episodes()) {
    carts_.widths = {4};
    carts_.widths.insert(carts_.widths.end(), params.hidden().begin(), params.hidden().end());
    carts_.widths.push_back(2);
  }

  [[nodiscard]] std::size_t dimension() const override {
    std::size_t count = 0;
    for (std::size_t layer = 1; layer < carts_.widths.size(); ++layer) {
      count += (carts_.widths[layer - 1] + 1) * carts_.widths[layer];
    }
    return count;
  }

  // From zeros, both signs of a pair would compute nearly the same tanh network.
  void initialize(std::uint64_t seed, std::span<float> parameters) const override {
    for (std::size_t layer = 1; layer < carts_.widths.size(); ++layer) {
      const std::size_t inputs = carts_.widths[layer - 1];
      const std::size_t outputs = carts_.widths[layer];
      noise::add_initial(seed, layer, 1 / std::sqrt(static_cast<float>(inputs)),
                         parameters.first(inputs * outputs));
      parameters = parameters.subspan((inputs + 1) * outputs);
    }
  }

  [[nodiscard]] bool has_report() const override { return true; }

  void evaluate(const Candidates& candidates, Rewards& rewards) override {
    std::vector<float> policy(dimension());
    const std::vector<double> returns =
        play(candidates.size() * episodes_, [&](std::size_t episode, std::size_t lane) {
          const std::size_t candidate = episode / episodes_;
          if (episode % episodes_ == 0) {
            candidates.fill(candidate, 0, policy);
          }
          begin(lane, policy,
                draw(candidates.seed(candidate), Stream::episode,
                     static_cast<std::uint32_t>(episode % episodes_)));
        });
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      rewards.emplace_back(mean(std::span(returns).subspan(i * episodes_, episodes_)));
    }
  }

  Result<std::vector<Figure>> report(std::span<const float> parameters) override {
    const auto returns = play(report_episodes, [&](std::size_t episode, std::size_t lane) {
      begin(lane, parameters, draw(0, Stream::report_episode, static_cast<std::uint32_t>(episode)));
    });
    return std::vector<Figure>{{"mean_return_of_100_fresh_episodes", mean(returns)}};
  }

private:
  static double mean(std::span<const double> values) {
    return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  }

  /// Each state variable starts uniformly within 0.05 of zero.
  void begin(std::size_t lane, std::span<const float> policy, std::array<std::uint32_t, 4> bits) {
    for (std::size_t i = 0; i < policy.size(); ++i) {
      carts_.parameters[i][lane] = policy[i];
    }
    for (std::size_t i = 0; i < bits.size(); ++i) {
      carts_.state[i][lane] = (static_cast<float>(bits[i] >> 8) * 0x1p-24F - 0.5F) * 0.1F;
    }
    carts_.steps[lane] = 0;
    carts_.running[lane] = 1;
  }

  /// Plays `count` episodes in order, calling `start(episode, lane)` whenever a lane is free.
  template <class Start>
  std::vector<double> play(std::size_t count, const Start& start) {
    carts_.parameters.resize(dimension());
    carts_.activations.resize(2 * std::ranges::max(carts_.widths));
    std::vector<double> returns(count);
    std::array<std::optional<std::size_t>, CartPoles::lanes> playing;
    for (std::size_t started = 0, ended = 0;;) {
      for (std::size_t lane = 0; lane < CartPoles::lanes; ++lane) {
        std::optional<std::size_t>& episode = playing[lane];
        if (episode && carts_.running[lane] == 0) {
          returns[*episode] = static_cast<double>(carts_.steps[lane]);
          episode.reset();
          ++ended;
        }
        if (!episode && started < count) {
          start(started, lane);
          episode = started++;
        }
      }
      if (ended == count) {
        return returns;
      }
      kernels::run_until_one_ends(carts_);
    }
  }

  std::size_t episodes_;
  CartPoles carts_;
};

}  // namespace

void register_cartpole(Registry& registry) {
  registry.add<Objective, pb::CartPoleParams>(
      "cartpole", [](const pb::CartPoleParams& params) -> Result<std::unique_ptr<Objective>> {
        auto cartpole = std::make_unique<CartPole>(params);
        if (cartpole->dimension() > max_dimension) {
          return bad_setting("hidden", "makes {} parameters; cartpole's limit is {}",
                             cartpole->dimension(), max_dimension);
        }
        return cartpole;
      });
}

}  // namespace troupe
