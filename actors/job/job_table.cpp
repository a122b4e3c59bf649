#include "actors/job/job_table.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "actors/experiment/resources.hpp"

namespace troupe {
namespace {

/// For clocks that run at different rates, and for a keeper to finish killing.
Duration with_margin(double lease) { return from_seconds(lease + std::max(1.0, lease / 10)); }

}  // namespace

JobTable::JobTable(double lease_seconds, std::uint64_t first_token)
    : lease_seconds_(lease_seconds) {
  desk_.last_token = first_token;
}

JobRun* JobTable::find(const std::string& run) {
  const auto found = runs_.find(run);
  return found == runs_.end() ? nullptr : &found->second;
}

void JobTable::start(const pb::StartJob& start, Instant now) {
  desk_.now = now;
  const std::string id = start.opened().admission().run().id();
  JobRun& run = runs_.try_emplace(id, start, desk_).first->second;
  // In order, unlike a Protobuf map, so that a simulation replays.
  const auto& assigned_nodes = run.assigned_nodes().nodes();
  for (const auto& [node, lease] :
       std::map<std::string, double>(assigned_nodes.begin(), assigned_nodes.end())) {
    if (superseded(node)) {
      run.lose(node, "its node was restarted");
      continue;
    }
    // The node may have renewed its lease just before this coordinator started.
    Desk::Node& known =
        desk_.nodes.try_emplace(node, Desk::Node{.name = "", .heard = now}).first->second;
    if (known.session == 0) {
      known.lease = std::max(known.lease, lease > 0 ? lease : lease_seconds_);
    } else {
      run.finish_hearing(node, {});
    }
  }
  run.advance();
}

pb::Run JobTable::take_result(JobRun& run) {
  pb::Run result = run.result();
  desk_.changed.erase(result.id());
  runs_.erase(result.id());
  return result;
}

bool JobTable::superseded(const std::string& node) const {
  const auto heir = heirs_.find(lineage_of(node));
  return heir != heirs_.end() && heir->second != node;
}

double JobTable::join(pb::Join& request, Instant now) {
  const std::string& node = request.incarnation();
  heirs_[lineage_of(node)] = node;
  std::vector<std::string> ancestors;
  for (const auto& [other, known] : desk_.nodes) {
    if (superseded(other)) {
      ancestors.push_back(other);
    }
  }
  for (const std::string& ancestor : ancestors) {
    lose(ancestor, "was restarted");
    desk_.nodes.erase(ancestor);
  }
  // Until it has the answer, it may still go by a longer lease that it had.
  const double lease = request.node().local() ? 0 : lease_seconds_;
  Desk::Node& known = desk_.nodes[node];
  known = {request.node().name(), request.session(), now, std::max(lease, known.lease)};
  desk_.orders.erase(node);

  std::set<std::uint64_t> tokens;
  for (const pb::AssignmentState& assignment : request.assignments()) {
    const std::uint64_t token = *tokens.insert(assignment.id().token()).first;
    JobRun* run = find(assignment.id().run());
    if (run == nullptr || !run->note(node, assignment)) {
      desk_.orders[node].add_forget(token);
    } else if (desk_.owners.contains(token)) {
      pb::HeldAllocation& held = *request.add_held();
      held.set_token(token);
      *held.mutable_requester() = run->allocation_request().requester();
      *held.mutable_allocations() = assignment.allocations();
    }
  }
  request.clear_assignments();
  for (auto& [id, run] : runs_) {
    run.finish_hearing(node, tokens);
  }
  return lease;
}

void JobTable::disconnect(const std::string& node, std::uint64_t session) {
  if (const auto known = desk_.nodes.find(node);
      known != desk_.nodes.end() && known->second.session == session) {
    known->second.session = 0;
    for (auto& [id, run] : runs_) {
      if (run.elastic()) {
        run.lose(node, fmt::format("node {} was lost", known->second.name));
      }
    }
  }
}

void JobTable::renew(const pb::Renew& renewal, Instant now) {
  const auto known = desk_.nodes.find(renewal.incarnation());
  if (known == desk_.nodes.end()) {
    return;
  }
  known->second.heard = now;
  if (renewal.retired()) {
    lose(renewal.incarnation(), "left");
    desk_.nodes.erase(renewal.incarnation());
  }
}

void JobTable::note(const pb::AssignmentNews& news) {
  JobRun* run = find(news.assignment().id().run());
  if (run == nullptr || !run->note(news.incarnation(), news.assignment())) {
    desk_.orders[news.incarnation()].add_forget(news.assignment().id().token());
  }
}

void JobTable::tick(Instant now) {
  desk_.now = now;
  for (auto& [id, run] : runs_) {
    run.tick();
  }
  for (auto entry = desk_.nodes.begin(); entry != desk_.nodes.end();) {
    const auto& [node, known] = *entry;
    const bool expired = known.lease > 0 && now - known.heard > with_margin(known.lease);
    if (expired) {
      lose(node, "was lost, and its lease has run out");
    }
    entry = expired && known.session == 0 ? desk_.nodes.erase(entry) : std::next(entry);
  }
}

void JobTable::lose(const std::string& node, std::string_view what_happened) {
  const std::string& name = desk_.nodes.at(node).name;
  const std::string why =
      fmt::format("{} {}", name.empty() ? "its node" : "node " + name, what_happened);
  for (auto& [id, run] : runs_) {
    run.lose(node, why);
  }
}

void JobTable::use(const pb::AllocationGranted& grant) {
  // Otherwise its release is already on the way.
  if (const auto owner = desk_.owners.find(grant.token()); owner != desk_.owners.end()) {
    owner->second->use(grant);
  }
}

void JobTable::revoke(const pb::AllocationRevoked& revoked) {
  if (const auto owner = desk_.owners.find(revoked.token()); owner != desk_.owners.end()) {
    owner->second->revoke(revoked);
  }
}

void JobTable::note_unplaceable(std::uint64_t token) {
  if (const auto owner = desk_.owners.find(token); owner != desk_.owners.end()) {
    owner->second->note_unplaceable(token);
  }
}

}  // namespace troupe
