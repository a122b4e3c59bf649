// What one core does with Troupe's kernels and nothing else: no actors, messages or checkpoints.
// Usage: bare_loop rastrigin|sphere DIMENSION POPULATION SECONDS. Prints evaluations per second.

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>
#include <string>
#include <vector>

#include "actors/trainer/rewards.hpp"
#include "actors/worker/kernels/kernels.hpp"

namespace troupe {
namespace {

constexpr float sigma = 0.1F;
constexpr float learning_rate = 0.01F;

class BareLoop {
public:
  BareLoop(const std::string& task, std::size_t dimension, std::size_t population)
      : sum_(task == "sphere" ? kernels::sphere : kernels::rastrigin),
        center_(dimension),
        rewards_(population),
        terms_(population / 2) {
    noise::add_initial(0, 0, 1, center_);
  }

  void step(std::uint64_t generation) {
    std::ranges::fill(rewards_, 0);
    for_each_block(generation, [&](std::span<float> center, std::span<float> candidate) {
      for (std::size_t i = 0; i < rewards_.size(); ++i) {
        noise::Term term = terms_[i / 2];
        term.factor *= i % 2 == 0 ? sigma : -sigma;
        kernels::perturb(center.data(), term, candidate);
        rewards_[i] -= sum_(candidate);
      }
    });
    Survivors ranks(rewards_, true);
    ranks.shape(pb::Train::RANK);
    const float scale = learning_rate / (sigma * static_cast<float>(rewards_.size()));
    for_each_block(generation, [&](std::span<float> center, std::span<float> move) {
      for (std::size_t i = 0; i < terms_.size(); ++i) {
        terms_[i].factor *=
            scale * static_cast<float>(ranks.values[2 * i] - ranks.values[2 * i + 1]);
      }
      kernels::sum_terms(terms_, move);
      std::ranges::transform(center, move, center.begin(), std::plus());
    });
  }

private:
  /// With each pair's noise for that block in `terms_`.
  template <class Visit>
  void for_each_block(std::uint64_t generation, const Visit& visit) {
    for (std::size_t start = 0; start < center_.size(); start += scratch_.size()) {
      for (std::size_t i = 0; i < terms_.size(); ++i) {
        terms_[i] =
            noise::block(0, Stream::perturbation, generation, i, start / scratch_.size(), 1);
      }
      const std::size_t count = std::min(scratch_.size(), center_.size() - start);
      visit(std::span(center_).subspan(start, count), std::span(scratch_).first(count));
    }
  }

  alignas(64) std::array<float, 2048> scratch_{};
  double (*sum_)(std::span<const float>);
  std::vector<float> center_;
  std::vector<double> rewards_;
  std::vector<noise::Term> terms_;
};

}  // namespace
}  // namespace troupe

int main(int count, char** words) {
  if (count != 5) {
    return 2;
  }
  const std::size_t population = std::stoul(words[3]);
  const double seconds = std::stod(words[4]);
  troupe::BareLoop loop(words[1], std::stoul(words[2]), population);
  const auto start = std::chrono::steady_clock::now();
  std::chrono::duration<double> elapsed{};
  std::uint64_t generations = 0;
  while (elapsed.count() < seconds) {
    loop.step(generations++);
    elapsed = std::chrono::steady_clock::now() - start;
  }
  std::cout << static_cast<double>(generations * population) / elapsed.count() << '\n';
}
