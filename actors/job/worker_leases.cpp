#include "actors/job/worker_leases.hpp"

#include <fmt/core.h>

namespace troupe {

pb::AllocationRequest request_for_worker(const pb::Pool& settings, const pb::Requester& requester) {
  pb::AllocationRequest request;
  *request.mutable_requester() = requester;
  pb::Demand& demand = *request.add_demands();
  *demand.mutable_resources() = settings.resources();
  demand.set_min_nodes(1);
  if (requester.local()) {
    demand.mutable_resources()->set_cpus(0);
  }
  return request;
}

std::string explain_waiting(const pb::PendingReason& pending_reason,
                            const pb::Requester& requester) {
  const bool needs_node = pending_reason.impossible() && requester.node_group().empty();
  return fmt::format("waiting for workers: {}{}", pending_reason.reason(),
                     needs_node ? "; add one with `troupe worker`" : "");
}

}  // namespace troupe
