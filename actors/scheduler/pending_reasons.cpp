// Why a request waits, in words for its user.

#include <fmt/ranges.h>

#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/scheduler/eligibility.hpp"
#include "actors/scheduler/placement.hpp"

namespace troupe {
namespace {

std::string describe_all(const pb::AllocationRequest& request) {
  std::vector<std::string> parts;
  for (const pb::Demand& demand : request.demands()) {
    parts.push_back(
        describe(demand.resources()) +
        (demand.min_nodes() > 1 ? fmt::format(" on each of {} nodes", demand.min_nodes()) : ""));
  }
  return fmt::format("{}", fmt::join(parts, ", and "));
}

}  // namespace

std::string Placement::explain_closure(const pb::AllocationRequest& request) const {
  const pb::Requester& requester = request.requester();
  std::string lesser_cause;
  for (const auto& [id, node] : nodes_) {
    const pb::NodeInfo& info = node.info;
    if (!may_use(request, id, info)) {
      continue;
    }
    if (!info.trouble().empty()) {
      return fmt::format("node {} is set aside, as {}", info.name(), info.trouble());
    }
    if (!fits_on_disk(info, requester.disk())) {
      return fmt::format("its `files` take {}, and node {} has only {} free",
                         format_bytes(requester.disk()), info.name(), format_bytes(info.disk()));
    }
    if (info.draining()) {
      lesser_cause = "the nodes that could hold it are being drained";
    } else if (lesser_cause.empty() && is_crowded(node, requester)) {
      lesser_cause = fmt::format(
          "node {} runs as much as its {} allows", info.name(),
          fits_on_disk(info, node.disk + requester.disk()) ? "limit on descriptors" : "disk");
    }
  }
  return lesser_cause;
}

pb::PendingReason Placement::explain(const pb::AllocationRequest& request) const {
  std::vector<const pb::NodeInfo*> present;
  for (const auto& [id, node] : nodes_) {
    if (may_use(request, id, node.info)) {
      present.push_back(&node.info);
    }
  }
  enum Nodes : std::uint8_t { all_nodes, open_nodes, uncrowded_nodes };
  const auto fits = [&](Nodes which, bool as_it_is) {
    std::vector<Offer> offers;
    for (const auto& [id, node] : nodes_) {
      if (may_use(request, id, node.info) &&
          (which == all_nodes || is_open(node.info, request.requester())) &&
          (which != uncrowded_nodes || !is_crowded(node, request.requester()))) {
        offers.push_back({&node.info, as_it_is ? node.free : Capacity::all_of(node.info)});
      }
    }
    return fit(request, std::move(offers), false).has_value();
  };
  pb::PendingReason pending_reason;
  pending_reason.set_no_nodes(present.empty());
  pending_reason.set_impossible(!fits(all_nodes, false));
  std::string reason;
  if (present.empty()) {
    const char* none = request.requester().node_group().empty() ? "no node has joined"
                                                                : "its machines have yet to start";
    reason = request.avoid_nodes().empty() ? none : "no node is left where it has not failed";
  } else if (pending_reason.impossible()) {
    for (const pb::Demand& demand : request.demands()) {
      reason = reason.empty() ? explain_shortfall(demand, present) : reason;
    }
    reason = reason.empty() ? "its groups do not fit together: " + describe_all(request) : reason;
  } else if (!fits(open_nodes, false) || (fits(open_nodes, true) && !fits(uncrowded_nodes, true))) {
    reason = explain_closure(request);
  } else if (!fits(open_nodes, true)) {
    reason = fmt::format("it needs {}, which others are using", describe_all(request));
  } else {
    reason = "what is free is reserved for a run that is ahead of it";
  }
  pending_reason.set_reason(reason);
  return pending_reason;
}

}  // namespace troupe
