#include "actors/job/job_run.hpp"

#include <algorithm>

#include "actors/base/text.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/job/diagnosis.hpp"
#include "actors/job/job_context.hpp"
#include "actors/job/job_plan.hpp"
#include "actors/job/scoring.hpp"
#include "actors/store/files/folder.hpp"

namespace troupe {
namespace {

using Record = pb::AttemptRecord;

/// Nodes redial a restarted coordinator well within this time.
constexpr Duration rejoining_time = 10s;
/// A sweep may have a great many failures. Their logs have the rest.
constexpr std::size_t max_records_with_detail = 1000;

}  // namespace

JobRun::JobRun(pb::StartJob start, Desk& desk)
    : desk_(desk),
      run_(start.opened().admission().run()),
      environment_(std::move(*start.mutable_environment())),
      request_(request_for_job(run_.spec())),
      membership_(desk, *this, run_.spec()),
      started_(desk.now),
      statuses_(run_.job().statuses()),
      assigned_nodes_(start.opened().assigned_nodes()) {
  const bool search = is_search(run_.spec().experiment());
  statuses_.assign(search ? statuses_.size() : run_.spec().trial_count(), pb::Run::QUEUED);
  run_.clear_job();
  for (const pb::TrialRecord& record : start.opened().records()) {
    restarts_ += record.restarts();
    if (record.index() < statuses_.size() || (record.index() == best_unit && record.has_trial())) {
      const bool ended = record.status() != pb::Run::RUNNING;
      status_of(record.index()) = static_cast<char>(ended ? record.status() : pb::Run::QUEUED);
    }
    if (record.status() != pb::Run::SUCCEEDED || solo() || search) {
      records_.emplace(record.index(), record);
    }
  }
  if (search) {
    take_up_search();
  }
  for (const auto& [node, lease] : assigned_nodes_.nodes()) {
    stored_nodes_.insert(node);
  }
  unheard_ = stored_nodes_;
}

bool JobRun::elastic() const { return is_elastic(job()); }

void JobRun::advance() {
  desk_.changed.try_emplace(run_.id(), this);
  if (!unheard_.empty() || unsaved_losses_ > 0 || ending_) {
    return;
  }
  if (!queue_) {
    queue_.emplace();
    for (std::uint64_t record = 0; record < statuses_.size(); ++record) {
      if (statuses_[record] == pb::Run::QUEUED) {
        queue_->push_back(record);
      }
    }
    if (best_status_ == pb::Run::QUEUED) {
      queue_->push_back(best_unit);
    }
    for (auto& [token, attempt] : attempts_) {
      attempt.expect_no_more_nodes();
    }
    review_all();
  }
  request_allocations();
  if (search_) {
    consult_tuner(*search_);
  }
  const bool all_begun = queue_ && queue_->empty() && (!search_ || search_->concluded);
  if ((stopping_ || all_begun) && !ending_ && attempts_.empty() && granted_.empty() &&
      saves_awaited_ == 0) {
    ending_ = true;
    membership_.release_all();
    assigned_nodes_.clear_nodes();
    save_assigned_nodes();
    desk_.once_saved.emplace_back([this] { desk_.finished.push_back(this); });
    desk_.save_is_urgent = true;
  }
}

void JobRun::tick() {
  if (elastic() && desk_.now - started_ > rejoining_time) {
    for (const std::string& node : std::set(unheard_)) {
      lose(node, "one of its nodes did not come back");
    }
  }
  if (solo() && waits_for_room() && membership_.last_call_is_over()) {
    withdraw_requests();
    advance();
  } else if (waits_for_room() && attempts_.empty() && job().has_join_timeout() &&
             desk_.now - waiting_since_ > from_seconds(job().join_timeout())) {
    const std::string why = fmt::format("it did not get its nodes within {}: {}",
                                        format_seconds(job().join_timeout()), pending_reason_);
    if (!solo()) {
      stop(pb::Run::FAILED, why);
    } else {
      give_up(why);
    }
    advance();
  }
  if (stopping_ || (!solo() && !job().has_hang_timeout())) {
    return;
  }
  for (auto& [token, attempt] : attempts_) {
    const pb::JobContext& context = record_of(attempt.id().trial()).context();
    if (!attempt.whole() ||
        !std::ranges::all_of(attempt.assignments(), [this](const auto& assignment) {
          const auto node = desk_.nodes.find(assignment.first);
          return node != desk_.nodes.end() && node->second.session != 0;
        })) {
      attempt.excuse_silence(desk_.now);
      continue;
    }
    if (job().has_hang_timeout()) {
      attempt.watch_for_hang(job(), context.has_step(), desk_.now);
    }
    if (const std::uint32_t more = solo() ? membership_.look_for_more(attempt, context) : 0) {
      attempt.cut_short(Record::RESIZED, count_of(more, "more node") + " came");
    }
    attempt.give_orders(desk_.orders, false);
  }
}

// ---- Stopping them

/// A job outlasts its node's link. It finishes on a node that is being drained, unless it can do
/// without that.
void JobRun::revoke(const pb::AllocationRevoked& revoked) {
  if (membership_.take_revocation(revoked.token())) {
    return;
  }
  if (revoked.preempted()) {
    granted_.erase(revoked.token());
  }
  const auto entry = attempts_.find(revoked.token());
  if (entry == attempts_.end() || entry->second.decided()) {
    return;
  }
  if (revoked.preempted()) {
    entry->second.cut_short(Record::PREEMPTED, "it was preempted, as " + revoked.reason());
  } else if (solo() && elastic() && entry->second.id().parts() > job().nodes().min() &&
             can_grow(job())) {
    entry->second.cut_short(Record::NODE_LOST, revoked.reason());
  }
  review(entry);
}

void JobRun::stop(pb::Run::Status status, const std::string& error) {
  stop_error_ = stopping_ ? stop_error_ : error;
  stopping_ = stopping_.value_or(status);
  withdraw_requests();
  membership_.release_all();
  review_all();
  advance();
}

void JobRun::review_all() {
  for (auto entry = attempts_.begin(); entry != attempts_.end();) {
    review(entry++);
  }
}

void JobRun::review(Attempts::iterator entry) {
  Attempt& attempt = entry->second;
  if (attempt.over()) {
    close(entry);
  } else {
    attempt.give_orders(desk_.orders, stopping_.has_value());
  }
}

// ---- Hearing from nodes

bool JobRun::note(const std::string& node, const pb::AssignmentState& assignment) {
  const pb::AssignmentId& id = assignment.id();
  auto entry = attempts_.find(id.token());
  if (entry == attempts_.end()) {
    if (!unheard_.contains(node) || (id.trial() >= statuses_.size() && id.trial() != best_unit) ||
        status_of(id.trial()) != pb::Run::QUEUED ||
        id.attempt() <= record_of(id.trial()).closed() ||
        id.attempt() < record_of(id.trial()).started()) {
      // Its outcome may be on its way to the disk, and the node must keep it until then.
      return closing_.contains({id.token(), node});
    }
    pb::TrialRecord& record = record_of(id.trial());
    record.set_started(id.attempt());
    set_status(record, pb::Run::RUNNING);
    desk_.owners.emplace(id.token(), this);
    entry = attempts_.try_emplace(id.token(), id, desk_.now).first;
    if (id.check()) {
      entry->second.cut_short(Record::STOPPED, "the coordinator was restarted");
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
  for (const std::string& warning : assignment.warnings()) {
    if (warnings_.insert(warning).second) {
      notify(id.trial(), fmt::format("on node {}, {}", assignment.allocations(0).node(), warning));
    }
  }
  entry->second.note(node, assignment, desk_.now);
  follow(entry->second);
  review(entry);
  advance();
  return true;
}

void JobRun::follow(const Attempt& attempt) {
  pb::TrialRecord& record = record_of(attempt.id().trial());
  if (search_ && !solo()) {
    follow_trial(*search_, *record.mutable_trial(), attempt);
  }
  if (solo()) {
    begin_attempt(*record.mutable_context(), attempt, desk_.wall_time());
  } else if (attempt.leader() == nullptr && !attempt.checkpoint()) {
    return;
  }
  if (follow_attempt(*record.mutable_context(), attempt)) {
    set_status(record, pb::Run::RUNNING);
    prune(record, restored_[record.index()]);
  }
}

/// Older checkpoints go only once the latest is on record.
void JobRun::prune(const pb::TrialRecord& record, const std::string& spare) {
  pb::WriteFiles request;
  request.set_run(run_.id());
  request.mutable_prune()->set_folder(saves_path(record.index()));
  request.mutable_prune()->set_before(save_name(record.context().checkpoint()));
  request.mutable_prune()->set_spare(spare);
  once_saved(false, [this, request] { desk_.to_artifacts.push_back(request); });
}

void JobRun::finish_hearing(const std::string& node, const std::set<std::uint64_t>& tokens) {
  if (!assigned_nodes_.nodes().contains(node)) {
    return;
  }
  for (auto& [token, attempt] : attempts_) {
    if (!tokens.contains(token)) {
      attempt.lose(node, "the order to start it was lost with a link");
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
      // Should it only be frozen, this reaches it before any renewal does.
      desk_.orders[node].add_forget(token);
      attempt.lose(node, why);
    }
  }
  review_all();
  advance();
}

// ---- Outcomes

void JobRun::close(Attempts::iterator entry) {
  const std::uint64_t token = entry->first;
  const Attempt attempt = std::move(attempts_.extract(entry).mapped());
  const std::uint64_t index = attempt.id().trial();
  pb::TrialRecord& record = record_of(index);
  record.set_closed(attempt.id().attempt());
  Record outcome = diagnose(attempt, job());
  const bool stopped_early =
      search_ && !solo() && judge_trial(*search_, *record.mutable_trial(), attempt, outcome);
  judge(record, attempt, outcome);
  conclude(record, outcome, stopped_early);
  waiting_since_ = desk_.now;
  const bool again = record.status() == pb::Run::QUEUED;
  if (again && solo() && !stopping_ && outcome.reason() != Record::PREEMPTED) {
    membership_.keep(token);
  } else {
    desk_.release(token);
    membership_.release_all();
  }
  if (attempt.id().parts() > 1 && outcome.reason() != Record::SUCCEEDED && (!again || stopping_)) {
    // No next attempt will come to settle the output that waits for a lost node's part.
    pb::WriteFiles& request = desk_.to_artifacts.emplace_back();
    request.set_run(run_.id());
    request.mutable_begin()->set_trial(index);
    request.mutable_begin()->set_attempt(attempt.id().attempt() + 1);
  }
  if (restored_.erase(index) > 0 && record.context().has_checkpoint()) {
    prune(record, "");
  }
  if (record.status() == pb::Run::SUCCEEDED && !solo() && !search_) {
    records_.erase(index);
  } else if (records_.size() > max_records_with_detail) {
    record.set_error(record.error().substr(0, record.error().find('\n')));
  }
  std::vector<std::string> nodes;
  for (const auto& [node, assignment] : attempt.assignments()) {
    nodes.push_back(node);
    if (!attempt.gave_up_on(node)) {
      closing_.emplace(token, node);
    }
  }
  // Until its outcome is stored, a restarted coordinator could take a new attempt for a twin.
  status_of(index) = again ? static_cast<char>(pb::Run::RUNNING) : status_of(index);
  // The tuner's next trial will be stored in a moment.
  const bool more_to_come = (queue_ && !queue_->empty()) || (search_ && !solo());
  once_saved(again || !more_to_come, [=, this] {
    for (const std::string& node : nodes) {
      closing_.erase({token, node});
      desk_.orders[node].add_forget(token);
    }
    if (again) {
      status_of(index) = pb::Run::QUEUED;
      if (queue_) {
        queue_->push_front(index);
      }
    }
  });
}

void JobRun::judge(pb::TrialRecord& record, const Attempt& attempt, Record& outcome) {
  const bool check = attempt.id().check();
  if (check && !attempt.cut() && !stopping_) {
    outcome = check_.judge(attempt, job(), *record.mutable_context());
  } else if (check) {
    outcome.set_reason(Record::NODE_CHECK);
    outcome.set_text("the node check was cut short");
    outcome.set_action(Record::CHECK_AGAIN);
  } else if (outcome.reason() != Record::SUCCEEDED) {
    outcome.set_action(choose_action(outcome, attempt, job(),
                                     stopping_ ? job().max_restarts() : record.restarts()));
    // A trial is not told apart from the others when it asks for a place.
    if (outcome.action() == Record::RESTART_RANKS && solo() && !run_.spec().local() &&
        count_against_node(*record.mutable_context(), outcome, job(), desk_.wall_time())) {
      outcome.set_action(Record::REPLACE_NODE);
    }
  }
}

void JobRun::conclude(pb::TrialRecord& record, const Record& outcome, bool stopped_early) {
  if (solo()) {
    end_attempt(*record.mutable_context(), outcome, desk_.wall_time());
  }
  const std::string& text = outcome.text();
  const bool aborted = outcome.action() == Record::ABORT;
  if (outcome.reason() == Record::SUCCEEDED || is_failure(outcome.reason()) || aborted) {
    record.set_exit_code(outcome.exit_code());
  }
  record.set_error(text);
  if (outcome.action() == Record::NONE || aborted) {
    if (aborted && !solo() && !search_) {
      notify(record.index(), text);
    }
    const auto completed = stopped_early ? pb::Run::STOPPED : pb::Run::SUCCEEDED;
    set_status(record, aborted ? pb::Run::FAILED : completed);
    return;
  }
  if (is_failure(outcome.reason())) {
    record.set_restarts(record.restarts() + 1);
    ++restarts_;
    notify(record.index(),
           fmt::format("restart {} of {}, as {}", record.restarts(), job().max_restarts(), text));
    if (const auto& kept_away = record.context().quarantined();
        kept_away.contains(outcome.node())) {
      notify(record.index(), fmt::format("node {} is quarantined, as {}", outcome.node(),
                                         kept_away.at(outcome.node())));
    }
  } else if (!stopping_ && outcome.reason() == Record::NODE_CHECK) {
    notify(record.index(), text);
  } else if (!stopping_) {
    const bool regroups = solo() && elastic() && outcome.reason() != Record::PREEMPTED;
    notify(record.index(), text + (regroups ? "; it regroups" : "; it goes back into the queue"));
  }
  set_status(record, pb::Run::QUEUED);
}

pb::TrialRecord& JobRun::record_of(std::uint64_t index) {
  pb::TrialRecord& record = records_[index];
  record.set_index(index);
  return record;
}

char& JobRun::status_of(std::uint64_t index) {
  return index == best_unit ? best_status_ : statuses_[index];
}

void JobRun::set_status(pb::TrialRecord& record, pb::Run::Status status) {
  record.set_status(status);
  status_of(record.index()) = static_cast<char>(status);
  if (search_ && record.index() != best_unit) {
    note_trial_status(*search_, record);
  }
  *(*desk_.unsaved.mutable_runs())[run_.id()].add_records() = record;
}

void JobRun::save_assigned_nodes() {
  *(*desk_.unsaved.mutable_runs())[run_.id()].mutable_assigned_nodes() = assigned_nodes_;
}

void JobRun::once_saved(bool urgent, std::function<void()> then) {
  ++saves_awaited_;
  desk_.save_is_urgent |= urgent;
  desk_.once_saved.emplace_back([this, then = std::move(then)] {
    --saves_awaited_;
    then();
    advance();
  });
}

}  // namespace troupe
