// How a JobRun gets nodes, and starts attempts on them.

#include <algorithm>
#include <limits>

#include "actors/base/text.hpp"
#include "actors/experiment/command.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/job/job_context.hpp"
#include "actors/job/job_plan.hpp"
#include "actors/job/job_run.hpp"
#include "actors/store/files/folder.hpp"

namespace troupe {
namespace {

using Record = pb::AttemptRecord;

/// The scheduler is asked for this many at a time, however many trials wait.
constexpr std::size_t max_requests = 128;

}  // namespace

void JobRun::request_allocations() {
  const pb::Tune& tune = run_.spec().experiment().tune();
  const std::size_t parallel =
      tune.has_parallel() ? tune.parallel() : std::numeric_limits<std::size_t>::max();
  while (!stopping_ && queue_ && requested_.size() < max_requests &&
         requested_.size() + granted_.size() < queue_->size() &&
         requested_.size() + granted_.size() + attempts_.size() < parallel) {
    if (solo()) {
      request_ = membership_.next_request(record_of(queue_->front()).context());
    }
    waiting_since_ = desk_.now;
    request_.set_token(*requested_.insert(desk_.new_token(*this)).first);
    desk_.to_scheduler.emplace_back(request_);
  }
}

void JobRun::withdraw_requests() {
  for (const std::uint64_t token : std::exchange(requested_, {})) {
    desk_.release(token);
  }
}

void JobRun::note_unplaceable(std::uint64_t token) {
  if (!requested_.contains(token) || !queue_ || queue_->empty()) {
    return;
  }
  pb::TrialRecord& record = record_of(queue_->front());
  if (lift_quarantine(*record.mutable_context())) {
    notify(record.index(), "no other node can take its place, so it goes on where it failed");
    membership_.keep(requested_.extract(token).value());
  } else {
    give_up("too few nodes are left, as " + record.error());
  }
  advance();
}

void JobRun::give_up(const std::string& why) {
  withdraw_requests();
  if (queue_ && !queue_->empty()) {
    pb::TrialRecord& record = record_of(queue_->front());
    queue_->pop_front();
    record.set_error(why);
    record.set_exit_code(1);
    set_status(record, pb::Run::FAILED);
  }
}

std::optional<std::string> JobRun::node_of(const pb::Allocation& allocation) const {
  std::string node = allocation.node_id().substr(0, allocation.node_id().rfind('#'));
  const auto known = desk_.nodes.find(node);
  const bool linked =
      known != desk_.nodes.end() && node_id(node, known->second.session) == allocation.node_id();
  return linked ? std::optional(std::move(node)) : std::nullopt;
}

void JobRun::use(const pb::AllocationGranted& grant) {
  if (membership_.take_grant(grant)) {
    return;
  }
  granted_.insert(requested_.extract(grant.token()));
  pending_reason_.clear();
  std::vector<std::string> newcomers;
  for (const pb::Allocation& allocation : grant.allocations()) {
    if (const auto node = node_of(allocation); node && !stored_nodes_.contains(*node)) {
      (*assigned_nodes_.mutable_nodes())[*node] = desk_.nodes.at(*node).lease;
      newcomers.push_back(*node);
    }
  }
  if (newcomers.empty()) {
    launch(grant);
    advance();
    return;
  }
  save_assigned_nodes();
  once_saved(true, [this, grant, newcomers] {
    for (const std::string& node : newcomers) {
      if (assigned_nodes_.nodes().contains(node)) {
        stored_nodes_.insert(node);
      }
    }
    launch(grant);
  });
}

void JobRun::launch(const pb::AllocationGranted& grant) {
  const bool still_granted = granted_.erase(grant.token()) > 0;
  if (!still_granted || stopping_ || !queue_ || queue_->empty() ||
      !std::ranges::all_of(grant.allocations(), [&](const pb::Allocation& allocation) {
        return stored_nodes_.contains(node_of(allocation).value_or(""));
      })) {
    desk_.release(grant.token());
    return;
  }
  pb::TrialRecord& record = record_of(queue_->front());
  queue_->pop_front();
  if (search_ && !solo() && record.started() == 0 && search_->is_out_of_time(desk_.now)) {
    desk_.release(grant.token());
    set_status(record, pb::Run::CANCELLED);
    return;
  }
  record.set_started(record.started() + 1);
  const pb::JobContext& context = record.context();
  if (search_ && !solo()) {
    begin_trial(search_->experiment.tune(), *record.mutable_trial());
  }

  pb::AssignmentId id;
  id.set_run(run_.id());
  id.set_trial(record.index());
  id.set_attempt(record.started());
  id.set_token(grant.token());
  const auto worlds = form_worlds(grant, context, id);
  Attempt& attempt = attempts_.try_emplace(grant.token(), id, desk_.now).first->second;
  std::vector<Attempt::Nodes> nodes;
  for (const std::vector<pb::Allocation>& world : worlds) {
    nodes.emplace_back();
    for (pb::StartAssignment& assignment : plan_assignments(run_, id, record, world)) {
      const std::string& node =
          nodes.back().emplace_back(node_of(assignment.allocations(0)).value_or(""));
      attempt.note(node, initial_state(assignment), desk_.now);
      for (const pb::Allocation& allocation : assignment.allocations()) {
        note_place(*assigned_nodes_.mutable_places(), place_of(allocation, ""));
      }
      *assignment.mutable_environment() = environment_;
      *assignment.mutable_absent() =
          conditional_names((search_ ? search_->experiment : run_.spec().experiment()).tune());
      *desk_.orders[node].add_start() = std::move(assignment);
    }
  }
  if (id.check()) {
    attempt.set_worlds(std::move(nodes));
  } else if (solo() && std::ranges::any_of(context.history(), [](const Record& earlier) {
               return earlier.reason() != Record::NODE_CHECK;
             })) {
    notify(record.index(),
           fmt::format("attempt {} starts on {}, {}", id.attempt(), count_of(id.parts(), "node"),
                       describe_restart_point(context, job())));
  }
  if (context.has_checkpoint()) {
    restored_[record.index()] = save_name(context.checkpoint());
  }
  follow(attempt);
  set_status(record, pb::Run::RUNNING);
}

std::vector<std::vector<pb::Allocation>> JobRun::form_worlds(const pb::AllocationGranted& grant,
                                                             const pb::JobContext& context,
                                                             pb::AssignmentId& id) {
  const std::vector<pb::Allocation> allocations = in_rank_order(grant, request_);
  NodeCheck::Names names;
  for (const pb::Allocation& allocation : allocations) {
    if (std::ranges::count(names, allocation.node()) == 0) {
      names.push_back(allocation.node());
    }
  }
  id.set_parts(static_cast<std::uint32_t>(names.size()));
  id.set_check(solo() && job().has_node_check() && job().node_check().enabled() &&
               std::ranges::any_of(names, [&](const std::string& name) {
                 return std::ranges::count(context.checked(), name) == 0;
               }));
  if (!id.check()) {
    return {allocations};
  }
  std::vector<std::vector<pb::Allocation>> worlds;
  for (const NodeCheck::Names& pair : check_.pair_up(names)) {
    std::ranges::copy_if(allocations, std::back_inserter(worlds.emplace_back()),
                         [&](const auto& one) { return std::ranges::count(pair, one.node()) > 0; });
  }
  return worlds;
}

}  // namespace troupe
