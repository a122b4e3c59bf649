#include "parameter_server.hpp"

class ParameterServer {
public:
  explicit ParameterServer(const ps::ServerParams& params) : lr_(params.lr()) {
    weights_.mutable_values()->Resize(static_cast<int>(params.dimension()), 0);
  }

  ps::Weights handle(const ps::Pull& /*request*/) const { return weights_; }

  troupe::Result<ps::Weights> handle(const ps::Gradient& gradient) {
    if (gradient.values_size() != weights_.values_size()) {
      return troupe::fail("expected {} values", weights_.values_size());
    }
    if (gradient.version() == weights_.version()) {
      for (int i = 0; i < weights_.values_size(); ++i) {
        weights_.set_values(i, weights_.values(i) - lr_ * gradient.values(i));
      }
      weights_.set_version(weights_.version() + 1);
    }
    return weights_;
  }

  // With these two, the weights survive the death of the server's worker.
  ps::Weights save() const { return weights_; }
  void restore(const ps::Weights& saved) { weights_ = saved; }

private:
  double lr_;
  ps::Weights weights_;
};

TROUPE_PLUGIN(registry) {
  troupe::add_actor<ParameterServer, Server, ps::ServerParams>(registry, "parameter_server");
  add_training(registry);
}
