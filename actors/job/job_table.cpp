#include "actors/job/job_table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "actors/experiment/resources.hpp"

namespace troupe {
namespace {

/// For clocks that run at different rates, and for a keeper to finish killing.
Duration with_margin(double lease) { return from_seconds(lease + std::max(1.0, lease / 10)); }

}  // namespace

JobTable::JobTable(double lease_seconds, std::uint64_t first_token)
    : lease_seconds_(lease_seconds) {
  state_.last_token = first_token;
}

JobRun* JobTable::find(const std::string& run) {
  const auto found = runs_.find(run);
  return found == runs_.end() ? nullptr : &found->second;
}

void JobTable::set_time(Instant now, double wall_time) {
  state_.now = now;
  state_.wall_time = wall_time;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the run takes it over.
void JobTable::start(pb::StartJob start) {
  const std::string id = start.opened().admission().run().id();
  JobRun& run = runs_.try_emplace(id, std::move(start), state_).first->second;
  // In order, unlike a Protobuf map, so that a simulation replays.
  const auto& assigned_nodes = run.assigned_nodes().nodes();
  for (const auto& [node, lease] :
       std::map<std::string, double>(assigned_nodes.begin(), assigned_nodes.end())) {
    if (superseded(node)) {
      run.lose(node, "its node was restarted");
      continue;
    }
    // The node may have renewed its lease just before this coordinator started.
    KnownNode& known =
        state_.nodes.try_emplace(node, KnownNode{.name = "", .heard = state_.now}).first->second;
    if (known.session == 0) {
      known.lease = std::max(known.lease, lease > 0 ? lease : lease_seconds_);
    } else {
      run.finish_hearing(node, {});
    }
  }
  run.advance();
}

bool JobTable::superseded(const std::string& node) const {
  const auto heir = heirs_.find(lineage_of(node));
  return heir != heirs_.end() && heir->second != node;
}

double JobTable::join(pb::Join& request) {
  const std::string& node = request.incarnation();
  heirs_[lineage_of(node)] = node;
  std::vector<std::string> ancestors;
  for (const auto& [other, known] : state_.nodes) {
    if (superseded(other)) {
      ancestors.push_back(other);
    }
  }
  for (const std::string& ancestor : ancestors) {
    lose(ancestor, "was restarted");
    state_.nodes.erase(ancestor);
  }
  // Until it has the answer, it may still go by a longer lease that it had.
  const double lease = request.node().embedded() ? 0 : lease_seconds_;
  KnownNode& known = state_.nodes[node];
  known = {request.node().name(), request.session(), state_.now, std::max(lease, known.lease)};
  state_.outbox.orders.erase(node);

  std::set<std::uint64_t> tokens;
  for (const pb::AssignmentState& assignment : request.assignments()) {
    const std::uint64_t token = *tokens.insert(assignment.id().token()).first;
    JobRun* run = find(assignment.id().run());
    if (run == nullptr || !run->note(node, assignment)) {
      state_.outbox.orders[node].add_forget(token);
    } else if (state_.owners.contains(token)) {
      pb::HeldAllocation& held = *request.add_held();
      held.set_token(token);
      held.set_run(run->record().id());
      *held.mutable_requester() = run->policy().request().requester();
      if (assignment.id().spare()) {
        held.mutable_requester()->set_priority(std::numeric_limits<int>::min());
        held.mutable_requester()->set_preemptible(true);
      }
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
  if (const auto known = state_.nodes.find(node);
      known != state_.nodes.end() && known->second.session == session) {
    known->second.session = 0;
    for (auto& [id, run] : runs_) {
      if (run.policy().elastic()) {
        run.lose(node, fmt::format("node {} was lost", known->second.name));
      }
    }
  }
}

void JobTable::renew(const pb::Renew& renewal) {
  const auto known = state_.nodes.find(renewal.incarnation());
  if (known == state_.nodes.end()) {
    return;
  }
  known->second.heard = state_.now;
  if (renewal.retired()) {
    lose(renewal.incarnation(), "left");
    state_.nodes.erase(renewal.incarnation());
  } else {
    known->second.lapsed = false;
    tell_health(known->first, renewal.health());
  }
}

void JobTable::tell_health(const std::string& node, pb::NodeHealth health) {
  KnownNode& known = state_.nodes.at(node);
  health.set_node_id(node_id(node, known.session));
  if (std::string news = health.SerializeAsString();
      std::exchange(known.told_health, news) != news) {
    state_.outbox.health.push_back(std::move(health));
  }
}

void JobTable::note(const pb::AssignmentNews& news) {
  JobRun* run = find(news.assignment().id().run());
  if (run == nullptr || !run->note(news.incarnation(), news.assignment())) {
    state_.outbox.orders[news.incarnation()].add_forget(news.assignment().id().token());
  }
}

void JobTable::tick() {
  for (auto& [id, run] : runs_) {
    run.tick();
  }
  for (auto entry = state_.nodes.begin(); entry != state_.nodes.end();) {
    auto& [node, known] = *entry;
    const bool expired = known.lease > 0 && state_.now - known.heard > with_margin(known.lease);
    // What is ordered after that cannot start there before the lease has been renewed.
    if (expired && (!std::exchange(known.lapsed, true) || known.session == 0)) {
      pb::NodeHealth silence;
      silence.set_trouble("it has not renewed its lease");
      tell_health(node, std::move(silence));
      lose(node, "was lost, and its lease has run out");
    }
    entry = expired && known.session == 0 ? state_.nodes.erase(entry) : std::next(entry);
  }
}

void JobTable::lose(const std::string& node, std::string_view what_happened) {
  const std::string& name = state_.nodes.at(node).name;
  const std::string why =
      fmt::format("{} {}", name.empty() ? "its node" : "node " + name, what_happened);
  for (auto& [id, run] : runs_) {
    run.lose(node, why);
  }
}

void JobTable::use(const pb::AllocationGranted& grant) {
  // Otherwise its release is already on the way.
  if (const auto owner = state_.owners.find(grant.token()); owner != state_.owners.end()) {
    owner->second->use(grant);
  }
}

void JobTable::revoke(const pb::AllocationRevoked& revoked) {
  if (const auto owner = state_.owners.find(revoked.token()); owner != state_.owners.end()) {
    owner->second->revoke(revoked);
  }
}

void JobTable::note_unplaceable(std::uint64_t token) {
  if (const auto owner = state_.owners.find(token); owner != state_.owners.end()) {
    owner->second->note_unplaceable(token);
  }
}

Outbox JobTable::take_outbox() {
  for (const std::string& id : std::exchange(state_.ended, {})) {
    state_.outbox.finished.push_back(runs_.at(id).result());
    state_.changed.erase(id);
    runs_.erase(id);
  }
  return std::exchange(state_.outbox, {});
}

std::vector<pb::Progress> JobTable::take_progress() {
  std::vector<pb::Progress> all;
  for (const std::string& id : std::exchange(state_.changed, {})) {
    if (std::optional<pb::Progress> progress = runs_.at(id).take_progress()) {
      all.push_back(std::move(*progress));
    }
  }
  return all;
}

bool JobTable::has_unsaved() const {
  return !state_.once_saved.empty() || !state_.unsaved.runs().empty();
}

pb::SaveTrials JobTable::begin_commit() {
  state_.save_is_urgent = false;
  committing_ = std::exchange(state_.once_saved, {});
  return std::exchange(state_.unsaved, {});
}

void JobTable::finish_commit() {
  for (const auto& step : std::exchange(committing_, {})) {
    step();
  }
}

}  // namespace troupe
