#include <troupe/troupe.hpp>

#include "cyclic.pb.h"

// No base class: step and get_lr are all that a schedule needs.
struct Sawtooth {
  double peak;
  unsigned period;
  unsigned updates = 0;

  void step() { ++updates; }
  double get_lr() const { return peak * (period - updates % period) / period; }
};

TROUPE_PLUGIN(registry) {
  troupe::add_schedule<cyclic::Params>(
      registry, "sawtooth", [](troupe::StepSize& optimizer, const cyclic::Params& params) {
        return Sawtooth{optimizer.lr, std::max(params.period(), 1U)};
      });
}
