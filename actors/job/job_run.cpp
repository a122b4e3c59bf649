#include "actors/job/job_run.hpp"

#include <algorithm>

#include "actors/experiment/resources.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/job/policies/gang.hpp"
#include "actors/job/policies/search.hpp"
#include "actors/job/policies/service.hpp"
#include "actors/job/policies/sweep.hpp"

namespace troupe {
namespace {

/// Nodes redial a restarted coordinator well within this time.
constexpr Duration rejoining_time = 10s;

}  // namespace

JobRun::JobRun(pb::StartJob start, TableState& table)
    : table_(table),
      run_(start.opened().admission().run()),
      environment_(std::move(*start.mutable_environment())),
      passed_env_(std::move(*start.mutable_passed_env())),
      started_(table.now),
      assigned_nodes_(start.opened().assigned_nodes()) {
  pb::OpenedRun& opened = *start.mutable_opened();
  if (!run_.spec().experiment().has_job()) {
    auto service = std::make_unique<ServicePolicy>(*this, opened);
    service_ = service.get();
    hand_over(std::move(service));
  } else if (is_search(run_.spec())) {
    hand_over(std::make_unique<SearchPolicy>(*this, opened));
    if (opened.best().has_trial()) {
      hand_over(GangPolicy::for_winner(*this, opened.best()));
    }
  } else if (run_.spec().experiment().has_tune()) {
    hand_over(std::make_unique<SweepPolicy>(*this, opened));
  } else {
    hand_over(std::make_unique<GangPolicy>(
        *this, run_.spec(), opened.records().empty() ? pb::TrialRecord() : opened.records(0)));
  }
  run_.clear_job();
  for (const auto& [node, lease] : assigned_nodes_.nodes()) {
    stored_nodes_.insert(node);
  }
  unheard_ = stored_nodes_;
}

void JobRun::advance() {
  table_.changed.insert(run_.id());
  if (!all_heard_ && unheard_.empty() && unsaved_losses_ == 0) {
    all_heard_ = true;
    for (auto& [token, attempt] : attempts_) {
      attempt.expect_no_more_nodes();
    }
    review_all();
  }
  if (!stopping_ && !ending_) {
    policy().advance();
  }
  if ((all_heard_ || service_ != nullptr) && (stopping_ || policy().finished()) && !ending_ &&
      attempts_.empty() && granted_.empty() && saves_awaited_ == 0) {
    ending_ = true;
    policy().wind_down();
    assigned_nodes_.clear_nodes();
    save_assigned_nodes();
    const auto end = [this] { table_.ended.push_back(run_.id()); };
    service_ != nullptr ? end() : void(table_.once_saved.emplace_back(end));
    table_.save_is_urgent = true;
  }
}

void JobRun::tick() {
  if ((policy().elastic() || service_ != nullptr) && table_.now - started_ > rejoining_time) {
    for (const std::string& node : std::set(unheard_)) {
      lose(node, "one of its nodes did not come back");
    }
  }
  if (avoided_.expire(table_.now)) {
    waits_for_avoided_ = false;
    withdraw_requests();
    advance();
  }
  policy().tick();
}

// ---- Starting attempts

std::uint64_t JobRun::request(pb::AllocationRequest request) {
  request.set_run(run_.id());
  avoided_.add_to(request);
  return *requested_.insert(table_.request(*this, std::move(request))).first;
}

void JobRun::withdraw_requests() {
  for (const std::uint64_t token : std::exchange(requested_, {})) {
    table_.release(token);
  }
}

void JobRun::note_unplaceable(std::uint64_t token) {
  if (!avoided_.any()) {
    policy().note_unplaceable(token);
  } else if (avoided_.all_hopeless() &&
             (service_ != nullptr ? !service_->has_workers() : attempts_.empty())) {
    // The run stops, rather than its trials, so that the same command can carry on with them.
    stop(pb::Run::FAILED,
         fmt::format("after {} tries, {}", AvoidedNodes::most_failures, avoided_.causes()));
  } else {
    pb::PendingReason reason;
    reason.set_reason(avoided_.causes() + "; it will be tried again");
    waits_for_avoided_ = false;
    set_pending_reason(reason);
    waits_for_avoided_ = true;
  }
}

void JobRun::set_pending_reason(const pb::PendingReason& reason) {
  if (waits_for_room() && !waits_for_avoided_ &&
      std::exchange(pending_reason_, reason.reason()) != reason.reason()) {
    table_.changed.insert(run_.id());
    if (service_ != nullptr) {
      service_->note_pending(reason);
    }
  }
}

std::optional<std::string> JobRun::node_of(const pb::Allocation& allocation) const {
  std::string node = allocation.node_id().substr(0, allocation.node_id().rfind('#'));
  const auto known = table_.nodes.find(node);
  const bool linked =
      known != table_.nodes.end() && node_id(node, known->second.session) == allocation.node_id();
  return linked ? std::optional(std::move(node)) : std::nullopt;
}

void JobRun::use(const pb::AllocationGranted& grant) {
  if (!forget_request(grant.token())) {
    policy().take_spare(grant);
    return;
  }
  granted_.insert(grant.token());
  pending_reason_.clear();
  waits_for_avoided_ = false;
  std::vector<std::string> newcomers;
  for (const pb::Allocation& allocation : grant.allocations()) {
    if (const auto node = node_of(allocation); node && !stored_nodes_.contains(*node)) {
      (*assigned_nodes_.mutable_nodes())[*node] = table_.nodes.at(*node).lease;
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
  const bool usable = granted_.erase(grant.token()) > 0 && !stopping_ &&
                      std::ranges::all_of(grant.allocations(), [&](const pb::Allocation& one) {
                        return stored_nodes_.contains(node_of(one).value_or(""));
                      });
  if (!usable || !policy().start(grant)) {
    table_.release(grant.token());
  }
}

std::string JobRun::assign(pb::StartAssignment assignment) {
  std::string node = node_of(assignment.allocations(0)).value_or("");
  attempts_.try_emplace(assignment.id().token(), assignment.id(), table_.now)
      .first->second.note(node, initial_state(assignment), table_.now);
  for (const pb::Allocation& allocation : assignment.allocations()) {
    note_place(*assigned_nodes_.mutable_places(), place_of(allocation, ""));
  }
  *assignment.mutable_environment() = environment_;
  *assignment.mutable_passed_env() = passed_env_;
  *table_.outbox.orders[node].add_start() = std::move(assignment);
  return node;
}

// ---- Stopping them

void JobRun::revoke(const pb::AllocationRevoked& revoked) {
  if (revoked.preempted()) {
    granted_.erase(revoked.token());
  }
  const auto entry = attempts_.find(revoked.token());
  if (entry == attempts_.end()) {
    policy().revoke(revoked, nullptr);
  } else if (!entry->second.decided()) {
    policy().revoke(revoked, &entry->second);
    review(entry);
  }
}

void JobRun::stop(const pb::StopRun& request) {
  if (service_ == nullptr || !service_->stops_by_itself(request)) {
    stop(request.status(), request.error());
  }
}

void JobRun::stop(pb::Run::Status status, const std::string& error) {
  stop_error_ = stopping_ ? stop_error_ : error;
  stopping_ = stopping_.value_or(status);
  withdraw_requests();
  policy().wind_down();
  review_all();
  advance();
}

void JobRun::review_all() {
  for (auto entry = attempts_.begin(); entry != attempts_.end();) {
    review(entry++);
  }
}

void JobRun::review(Attempts::iterator entry) {
  if (!entry->second.over()) {
    entry->second.give_orders(table_.outbox.orders, stopping_.has_value());
    return;
  }
  const std::uint64_t token = entry->first;
  const Attempt attempt = std::move(attempts_.extract(entry).mapped());
  std::vector<std::string> nodes;
  for (const auto& [node, assignment] : attempt.assignments()) {
    nodes.push_back(node);
    if (!attempt.gave_up_on(node)) {
      closing_.emplace(token, node);
    }
  }
  const auto forget = [this, token, nodes] {
    for (const std::string& node : nodes) {
      closing_.erase({token, node});
      table_.outbox.orders[node].add_forget(token);
    }
  };
  service_ != nullptr ? forget() : once_saved(stopping_.has_value(), forget);
  policy().close(attempt);
}

void JobRun::note_staging(const pb::AssignmentState& assignment) {
  const std::string& node = assignment.allocations(0).node_id();
  const auto exit = std::ranges::find_if(assignment.exits(), [](const pb::Exit& one) {
    return one.cause() == pb::Exit::NOT_STAGED ||
           (one.cause() == pb::Exit::NODE_FAULT && one.node_error());
  });
  if (exit == assignment.exits().end()) {
    if (!assignment.exits().empty() && !assignment.exits(0).program().empty()) {
      avoided_.note_success(node);
    }
  } else if (avoided_.note_failure(node, describe_node_failure(assignment, *exit), table_.now)) {
    withdraw_requests();
  }
}

// ---- Hearing from nodes

bool JobRun::note(const std::string& node, const pb::AssignmentState& assignment) {
  const pb::AssignmentId& id = assignment.id();
  auto entry = attempts_.find(id.token());
  if (entry == attempts_.end()) {
    if (!unheard_.contains(node) || !policy().adopt(id)) {
      // Its outcome may be on its way to the disk, and the node must keep it until then.
      return closing_.contains({id.token(), node});
    }
    table_.owners.emplace(id.token(), this);
    entry = attempts_.try_emplace(id.token(), id, table_.now).first;
    if (id.check()) {
      entry->second.cut_short(pb::AttemptRecord::STOPPED, "the coordinator was restarted");
    }
  } else if (entry->second.gave_up_on(node) ||
             (!entry->second.assignments().contains(node) && !unheard_.contains(node))) {
    return false;
  }
  for (const pb::Exit& exit : assignment.exits()) {
    const auto allocation =
        std::ranges::find(assignment.allocations(), exit.group(), &pb::Allocation::group);
    if (allocation != assignment.allocations().end() && !exit.program().empty()) {
      note_place(*assigned_nodes_.mutable_places(), place_of(*allocation, exit.program()));
    }
  }
  for (const pb::Warning& warning : assignment.warnings()) {
    if (warnings_.insert(warning.trouble()).second) {
      policy().notify(
          id.trial(),
          fmt::format("on node {}, {}{}{}", assignment.allocations(0).node(), warning.trouble(),
                      warning.cause().empty() ? "" : ": ", warning.cause()));
    }
  }
  note_staging(assignment);
  entry->second.note(node, assignment, table_.now);
  policy().follow(entry->second);
  review(entry);
  advance();
  return true;
}

void JobRun::finish_hearing(const std::string& node, const std::set<std::uint64_t>& tokens) {
  if (!assigned_nodes_.nodes().contains(node)) {
    return;
  }
  for (auto& [token, attempt] : attempts_) {
    if (!tokens.contains(token)) {
      attempt.lose(node, "the order to start it was lost with a link", false);
    }
    attempt.repeat_orders();
  }
  unheard_.erase(node);
  review_all();
  advance();
}

void JobRun::lose(const std::string& node, const std::string& why) {
  if (assigned_nodes_.mutable_nodes()->erase(node) == 0) {
    return;
  }
  stored_nodes_.erase(node);
  save_assigned_nodes();
  if (unheard_.erase(node) > 0) {
    ++unsaved_losses_;
    once_saved(true, [this] { --unsaved_losses_; });
  }
  for (auto& [token, attempt] : attempts_) {
    if (const auto assignment = attempt.assignments().find(node);
        assignment != attempt.assignments().end() && !assignment->second.done()) {
      // Should the node only be frozen, this reaches it before any renewal of its lease does.
      table_.outbox.orders[node].add_forget(token);
      attempt.lose(node, why);
    }
  }
  review_all();
  advance();
}

// ---- Storing and telling

pb::SaveTrials::Changes& JobRun::changes() { return (*table_.unsaved.mutable_runs())[run_.id()]; }

void JobRun::once_saved(bool urgent, std::function<void()> then) {
  ++saves_awaited_;
  table_.save_is_urgent |= urgent;
  table_.once_saved.emplace_back([this, then = std::move(then)] {
    --saves_awaited_;
    then();
    advance();
  });
}

void JobRun::notify(const std::string& text) {
  pb::Notice& notice = table_.outbox.notices.emplace_back();
  notice.set_run(run_.id());
  notice.set_text(text);
}

std::optional<pb::Progress> JobRun::take_progress() {
  if (service_ != nullptr) {
    return std::nullopt;
  }
  pb::Progress progress;
  progress.set_run(run_.id());
  *progress.mutable_places() = assigned_nodes_.places();
  if (!unheard_.empty()) {
    progress.set_waiting(fmt::format("{} that ran it before must report, or its lease run out",
                                     unheard_.size() == 1 ? "a node" : "each node"));
  } else if (waits_for_room()) {
    progress.set_waiting(pending_reason_);
  }
  for (const auto& stage : policies_) {
    stage->describe(progress);
  }
  return progress;
}

pb::Run JobRun::result() const {
  pb::Run run = run_;
  *run.mutable_places() = assigned_nodes_.places();
  for (const auto& stage : policies_) {
    stage->conclude(run);
  }
  if (run.status() == pb::Run::FAILED && run.error().empty()) {
    run.set_error(stop_error_);
  }
  return run;
}

}  // namespace troupe
