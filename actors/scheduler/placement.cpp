#include "actors/scheduler/placement.hpp"

#include <algorithm>
#include <cmath>

namespace troupe {

MilliCpus to_milli_cpus(double cpus) { return std::llround(cpus * 1000); }

void Placement::add_node(const std::string& name, MilliCpus cpus) {
  nodes_.emplace(name, Node{cpus});
}

std::vector<LeaseId> Placement::remove_node(const std::string& name) {
  std::vector<LeaseId> revoked;
  for (const auto& [id, lease] : leases_) {
    if (lease.node == name) {
      revoked.push_back(id);
    }
  }
  for (const LeaseId id : revoked) {
    leases_.erase(id);
  }
  nodes_.erase(name);
  return revoked;
}

bool Placement::request(LeaseId lease, MilliCpus cpus, std::vector<std::string> avoid_nodes,
                        bool spare) {
  auto place = queue_.end();
  while (!spare && place != queue_.begin() && std::prev(place)->spare) {
    --place;
  }
  return emptiest_node_for(*queue_.insert(place, {lease, cpus, std::move(avoid_nodes), spare})) !=
         nodes_.end();
}

void Placement::release(LeaseId lease) {
  if (const auto held = leases_.extract(lease); !held.empty()) {
    nodes_.at(held.mapped().node).leased -= held.mapped().cpus;
  } else {
    queue_.remove_if([&](const Request& request) { return request.lease == lease; });
  }
}

void Placement::release_all(std::uint64_t holder) {
  queue_.remove_if([&](const Request& request) { return request.lease.holder == holder; });
  for (auto held = leases_.lower_bound({holder, 0});
       held != leases_.end() && held->first.holder == holder;) {
    release((held++)->first);
  }
}

std::vector<Placement::Grant> Placement::place() {
  std::vector<Grant> grants;
  for (auto request = queue_.begin(); request != queue_.end();) {
    const auto found = emptiest_node_for(*request);
    const bool fits =
        found != nodes_.end() && found->second.cpus - found->second.leased >= request->cpus;
    if (found == nodes_.end() || (!fits && request->spare)) {
      ++request;
      continue;
    }
    if (!fits) {
      break;
    }
    auto& [name, node] = *found;
    node.leased += request->cpus;
    leases_.emplace(request->lease, Lease{name, request->cpus});
    grants.push_back({request->lease, name});
    request = queue_.erase(request);
  }
  return grants;
}

/// Spreading workers out means that losing a node costs a run the least.
Placement::Nodes::iterator Placement::emptiest_node_for(const Request& request) {
  auto best = nodes_.end();
  const auto room = [](Nodes::iterator entry) { return entry->second.cpus - entry->second.leased; };
  for (auto entry = nodes_.begin(); entry != nodes_.end(); ++entry) {
    if (entry->second.cpus >= request.cpus &&
        std::ranges::count(request.avoid_nodes, entry->first) == 0 &&
        (best == nodes_.end() || room(entry) > room(best))) {
      best = entry;
    }
  }
  return best;
}

}  // namespace troupe
