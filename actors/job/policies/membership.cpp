#include "actors/job/policies/membership.hpp"

#include <algorithm>

#include "actors/experiment/run_record.hpp"
#include "actors/job/job_plan.hpp"

namespace troupe {
namespace {

/// A node that fits by itself may not fit with the others, and each try restarts the job.
bool grew_in_vain(const pb::JobContext& context, double now) {
  constexpr double seconds_to_pause = 60;
  const auto& history = context.history();
  if (history.size() < 2) {
    return false;
  }
  const pb::AttemptRecord& before = history[history.size() - 2];
  return before.reason() == pb::AttemptRecord::RESIZED &&
         history.rbegin()->members_size() <= before.members_size() &&
         now < before.ended() + seconds_to_pause;
}

}  // namespace

pb::AllocationRequest avoiding(pb::AllocationRequest request, const pb::JobContext& context) {
  for (const auto& [node, why] : context.quarantined()) {
    request.add_avoid_nodes(node);
  }
  return request;
}

pb::AllocationRequest Membership::next_request(const pb::JobContext& context) {
  pb::AllocationRequest request = avoiding(request_for_job(spec_), context);
  if (const auto scout = std::exchange(scout_, std::nullopt)) {
    keep(*scout);
  }
  for (const std::uint64_t token : std::exchange(kept_, {})) {
    request.add_replaces(token);
  }
  if (!context.history().empty()) {
    for (const pb::Member& member : context.history().rbegin()->members()) {
      request.add_prefer_nodes(member.node());
    }
  }
  // Its nodes start at about the same time as it does. On a shared cluster, asking for more than it
  // needs would hold others up.
  const pb::Job& job = spec_.experiment().job();
  last_call_.reset();
  if (!std::exchange(called_, true) && is_embedded(spec_) && !spec_.local() && can_grow(job) &&
      request.avoid_nodes().empty()) {
    last_call_ = table_.now + from_seconds(job.last_call());
    request.mutable_demands(0)->set_min_nodes(request.demands(0).max_nodes());
  }
  return request;
}

bool Membership::last_call_is_over() const { return last_call_ && table_.now >= *last_call_; }

void Membership::keep(std::uint64_t token) {
  table_.owners.erase(token);
  kept_.push_back(token);
}

void Membership::release_all() {
  if (const auto scout = std::exchange(scout_, std::nullopt)) {
    keep(*scout);
  }
  for (const std::uint64_t token : std::exchange(kept_, {})) {
    table_.release(token);
  }
}

std::uint32_t Membership::look_for_more(const Attempt& attempt, const pb::JobContext& context) {
  const pb::Job& job = spec_.experiment().job();
  const std::uint32_t size = attempt.id().parts();
  if (spec_.local() || !can_grow(job) || size + job.node_unit() > job.nodes().max() ||
      attempt.id().check() || attempt.decided() || attempt.winding_up() ||
      grew_in_vain(context, table_.wall_time)) {
    return 0;
  }
  if (!scout_) {
    pb::AllocationRequest request = avoiding(request_for_job(spec_), context);
    for (const auto& [node, assignment] : attempt.assignments()) {
      request.add_avoid_nodes(assignment.allocations(0).node());
    }
    request.mutable_demands(0)->set_min_nodes(job.node_unit());
    request.mutable_demands(0)->set_max_nodes(request.demands(0).max_nodes() - size);
    request.set_spare(true);
    scout_ = table_.request(run_, std::move(request));
    newcomers_ = 0;
  }
  const bool full = size + newcomers_ + job.node_unit() > job.nodes().max();
  if (newcomers_ == 0 || (!full && table_.now < newcomers_since_ + from_seconds(job.last_call()))) {
    return 0;
  }
  return newcomers_;
}

void Membership::take_grant(const pb::AllocationGranted& grant) {
  if (grant.token() == scout_) {
    newcomers_ = grant.allocations_size();
    newcomers_since_ = table_.now;
  }
}

void Membership::take_revocation(std::uint64_t token) {
  if (token == scout_) {
    scout_.reset();
    table_.release(token);
  }
}

}  // namespace troupe
