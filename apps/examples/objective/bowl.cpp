#include <troupe/troupe.hpp>

#include "bowl.pb.h"

struct Bowl : troupe::Objective {
  bowl::Params params;

  explicit Bowl(bowl::Params given) : params(std::move(given)) {}
  std::size_t dimension() const override { return params.dimension(); }

  troupe::Result<double> reward(std::span<const float> x, std::uint32_t /*seed*/) override {
    double distance = 0;
    for (const float value : x) {
      distance += std::abs(value - params.center());
    }
    return -distance;
  }
};

TROUPE_PLUGIN(registry) { registry.add<troupe::Objective, bowl::Params, Bowl>("bowl"); }
