// Fits y = 2 - 3x by gradient descent, with the weights on a parameter server.

#include "parameter_server.hpp"

namespace {

using Learner = troupe::Interface<troupe::Repeatable<ps::Shard, ps::Gradient>>;

struct LeastSquares {
  static ps::Gradient handle(const ps::Shard& shard) {
    const double x = shard.index() % 8 / 4.0 - 1;
    const double error = shard.weights().values(0) + shard.weights().values(1) * x - (2 - 3 * x);
    ps::Gradient gradient;
    gradient.add_values(error);
    gradient.add_values(error * x);
    return gradient;
  }
};

class Training {
public:
  explicit Training(ps::Params params) : params_(std::move(params)) {}

  ps::Weights run(troupe::ActorPool& pool) const {
    ps::ServerParams settings;
    settings.set_dimension(2);
    settings.set_lr(params_.lr() / params_.shards());
    const auto server = pool.spawn<Server>("parameter_server", settings).value();

    ps::Weights weights = server.request(ps::Pull()).get().value();
    while (weights.version() < params_.steps()) {
      weights = server.request(total_gradient(pool, weights)).get().value();
    }
    return weights;
  }

private:
  ps::Gradient total_gradient(troupe::ActorPool& pool, const ps::Weights& weights) const {
    std::vector<ps::Shard> shards(params_.shards());
    for (std::uint32_t i = 0; i < shards.size(); ++i) {
      shards[i].set_index(i);
      *shards[i].mutable_weights() = weights;
    }
    ps::Gradient total;
    total.set_version(weights.version());
    total.mutable_values()->Resize(weights.values_size(), 0);
    // The parts come in order, so the sum has the same bits on every pool.
    const auto parts = pool.map<Learner>("least_squares", troupe::NoParams(), shards);
    for (const auto& part : parts.value()) {
      for (int i = 0; i < total.values_size(); ++i) {
        total.set_values(i, total.values(i) + part.value().values(i));
      }
    }
    return total;
  }

  ps::Params params_;
};

}  // namespace

void add_training(troupe::Registry& registry) {
  troupe::add_actor<LeastSquares, Learner>(registry, "least_squares");
  troupe::add_driver<Training, ps::Params>(registry, "fit_line");
}
