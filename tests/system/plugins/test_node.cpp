// A user's own node binary, with a schedule passed in code.

#include <troupe/troupe.hpp>

namespace {

struct Halving {
  double rate;
  int updates = 0;

  void step() { rate /= ++updates % 3 == 0 ? 2 : 1; }
  double get_lr() const { return rate; }
};

struct Slope : troupe::Objective {
  std::size_t dimension() const override { return 2; }
  troupe::Result<double> reward(std::span<const float> x, std::uint32_t /*seed*/) override {
    return x[0] - x[1];
  }
};

}  // namespace

int main(int argc, char** argv) {
  troupe::run_node(argc, argv, [](troupe::Registry& registry) {
    registry.add<troupe::Objective, troupe::NoParams, Slope>("slope");
    troupe::use_schedule(registry,
                         [](const troupe::StepSize& optimizer) { return Halving{optimizer.lr}; });
  });
}
