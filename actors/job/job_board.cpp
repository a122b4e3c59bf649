#include "actors/job/job_board.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "actors/base/resources.hpp"

namespace troupe {
namespace {

/// For clocks that run at different rates, and for a keeper to finish killing.
Duration with_margin(double lease) { return from_seconds(lease + std::max(1.0, lease / 10)); }

}  // namespace

JobBoard::JobBoard(double lease_seconds, std::uint64_t first_token)
    : lease_seconds_(lease_seconds) {
  desk_.last_token = first_token;
}

JobRun* JobBoard::find(const std::string& run) {
  const auto found = runs_.find(run);
  return found == runs_.end() ? nullptr : &found->second;
}

void JobBoard::start(const pb::StartJob& start, Instant now) {
  desk_.now = now;
  const std::string id = start.opened().admission().run().id();
  JobRun& run = runs_.try_emplace(id, start, desk_).first->second;
  // In order, unlike a Protobuf map, so that a simulation replays.
  const auto& roll = run.roll().nodes();
  for (const auto& [node, lease] : std::map<std::string, double>(roll.begin(), roll.end())) {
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

pb::Run JobBoard::take_result(JobRun& run) {
  pb::Run result = run.result();
  desk_.changed.erase(result.id());
  runs_.erase(result.id());
  return result;
}

bool JobBoard::superseded(const std::string& node) const {
  const auto heir = heirs_.find(lineage_of(node));
  return heir != heirs_.end() && heir->second != node;
}

double JobBoard::join(pb::Join& request, Instant now) {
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
  for (const pb::TaskState& task : request.tasks()) {
    const std::uint64_t token = *tokens.insert(task.id().token()).first;
    JobRun* run = find(task.id().run());
    if (run == nullptr || !run->note(node, task)) {
      desk_.orders[node].add_forget(token);
    } else if (desk_.owners.contains(token)) {
      pb::HeldLease& held = *request.add_held();
      held.set_lease(token);
      *held.mutable_claimant() = run->lease_request().claimant();
      *held.mutable_allocations() = task.allocations();
    }
  }
  request.clear_tasks();
  for (auto& [id, run] : runs_) {
    run.finish_hearing(node, tokens);
  }
  return lease;
}

void JobBoard::disconnect(const std::string& node, std::uint64_t session) {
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

void JobBoard::renew(const pb::Renew& renewal, Instant now) {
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

void JobBoard::note(const pb::TaskNews& news) {
  JobRun* run = find(news.task().id().run());
  if (run == nullptr || !run->note(news.incarnation(), news.task())) {
    desk_.orders[news.incarnation()].add_forget(news.task().id().token());
  }
}

void JobBoard::tick(Instant now) {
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

void JobBoard::lose(const std::string& node, std::string_view what_happened) {
  const std::string& name = desk_.nodes.at(node).name;
  const std::string why =
      fmt::format("{} {}", name.empty() ? "its node" : "node " + name, what_happened);
  for (auto& [id, run] : runs_) {
    run.lose(node, why);
  }
}

void JobBoard::use(const pb::LeaseGranted& grant) {
  // Otherwise its release is already on the way.
  if (const auto owner = desk_.owners.find(grant.lease()); owner != desk_.owners.end()) {
    owner->second->use(grant);
  }
}

void JobBoard::revoke(const pb::LeaseRevoked& revoked) {
  if (const auto owner = desk_.owners.find(revoked.lease()); owner != desk_.owners.end()) {
    owner->second->revoke(revoked);
  }
}

void JobBoard::note_unplaceable(std::uint64_t token) {
  if (const auto owner = desk_.owners.find(token); owner != desk_.owners.end()) {
    owner->second->note_unplaceable(token);
  }
}

}  // namespace troupe
