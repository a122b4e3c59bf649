#include "actors/pool/worker_leases.hpp"

#include <fmt/core.h>

#include "actors/base/resources.hpp"

namespace troupe {

pb::LeaseRequest lease_for_worker(const pb::Pool& settings, const pb::Claimant& claimant) {
  pb::LeaseRequest request;
  *request.mutable_claimant() = claimant;
  pb::Demand& demand = *request.add_demands();
  *demand.mutable_resources() = settings.resources();
  demand.set_min_nodes(1);
  if (claimant.local()) {
    demand.mutable_resources()->set_cpus(0);
  }
  return request;
}

std::string explain_waiting(const pb::Obstacle& obstacle, const pb::Pool& settings) {
  const bool needs_node = obstacle.impossible() && !has_fleet(settings);
  return fmt::format("waiting for workers: {}{}", obstacle.reason(),
                     needs_node ? "; add one with `troupe worker`" : "");
}

}  // namespace troupe
