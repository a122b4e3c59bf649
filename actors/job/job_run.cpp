#include "actors/job/job_run.hpp"

#include <algorithm>
#include <limits>

#include "actors/base/resources.hpp"
#include "actors/base/text.hpp"
#include "actors/job/job_plan.hpp"

namespace troupe {
namespace {

using Kind = Attempt::Verdict::Kind;

/// The scheduler is asked for this many at a time, however many units wait.
constexpr std::size_t max_requests = 128;
constexpr int max_failures_listed = 100;
constexpr unsigned max_notices_of_trials = 10;
/// A sweep may have a great many failures. Their logs have the rest.
constexpr std::size_t max_records_with_detail = 1000;

}  // namespace

JobRun::JobRun(pb::StartJob start, Desk& desk)
    : desk_(desk),
      run_(start.opened().admission().run()),
      environment_(std::move(*start.mutable_environment())),
      request_(lease_for_job(run_.spec())),
      statuses_(run_.spec().units(), pb::Run::QUEUED),
      roll_(start.opened().roll()) {
  for (const pb::Unit& unit : start.opened().units()) {
    if (unit.index() >= statuses_.size()) {
      continue;
    }
    restarts_ += unit.restarts();
    if (unit.status() == pb::Run::SUCCEEDED || unit.status() == pb::Run::FAILED) {
      statuses_[unit.index()] = static_cast<char>(unit.status());
    }
    if (unit.status() != pb::Run::SUCCEEDED) {
      units_.emplace(unit.index(), unit);
    }
  }
  for (const auto& [node, lease] : roll_.nodes()) {
    stored_roll_.insert(node);
  }
  unheard_ = stored_roll_;
}

// ---- Starting attempts

void JobRun::advance() {
  desk_.changed.insert(this);
  if (!unheard_.empty() || ending_) {
    return;
  }
  if (!queue_) {
    queue_.emplace();
    for (std::uint64_t unit = 0; unit < statuses_.size(); ++unit) {
      if (statuses_[unit] == pb::Run::QUEUED) {
        queue_->push_back(unit);
      }
    }
    for (auto& [token, attempt] : attempts_) {
      attempt.close_roll();
    }
    review_all();
  }
  const pb::Tune& tune = run_.spec().experiment().tune();
  const std::size_t parallel =
      tune.has_parallel() ? tune.parallel() : std::numeric_limits<std::size_t>::max();
  while (!stopping_ && requested_.size() < max_requests &&
         requested_.size() + granted_.size() < queue_->size() &&
         requested_.size() + granted_.size() + attempts_.size() < parallel) {
    request_.set_lease(*requested_.insert(desk_.new_token(*this)).first);
    desk_.to_scheduler.emplace_back(request_);
  }
  if ((stopping_ || queue_->empty()) && attempts_.empty() && granted_.empty() &&
      saves_awaited_ == 0) {
    ending_ = true;
    roll_.clear_nodes();
    save_roll();
    desk_.once_saved.emplace_back([this] { desk_.finished.push_back(this); });
    desk_.save_is_urgent = true;
  }
}

std::optional<std::string> JobRun::node_of(const pb::Allocation& allocation) const {
  std::string node = allocation.node_id().substr(0, allocation.node_id().rfind('#'));
  const auto known = desk_.nodes.find(node);
  const bool linked =
      known != desk_.nodes.end() && node_id(node, known->second.session) == allocation.node_id();
  return linked ? std::optional(std::move(node)) : std::nullopt;
}

void JobRun::use(const pb::LeaseGranted& grant) {
  granted_.insert(requested_.extract(grant.lease()));
  obstacle_.clear();
  std::vector<std::string> newcomers;
  for (const pb::Allocation& allocation : grant.allocations()) {
    if (const auto node = node_of(allocation); node && !stored_roll_.contains(*node)) {
      (*roll_.mutable_nodes())[*node] = desk_.nodes.at(*node).lease;
      newcomers.push_back(*node);
    }
  }
  if (newcomers.empty()) {
    launch(grant);
    advance();
    return;
  }
  save_roll();
  once_saved(true, [this, grant, newcomers] {
    for (const std::string& node : newcomers) {
      if (roll_.nodes().contains(node)) {
        stored_roll_.insert(node);
      }
    }
    launch(grant);
  });
}

void JobRun::launch(const pb::LeaseGranted& grant) {
  const bool still_granted = granted_.erase(grant.lease()) > 0;
  if (!still_granted || stopping_ || !queue_ || queue_->empty() ||
      !std::ranges::all_of(grant.allocations(), [&](const pb::Allocation& allocation) {
        return stored_roll_.contains(node_of(allocation).value_or(""));
      })) {
    desk_.release(grant.lease());
    return;
  }
  pb::Unit& unit = unit_record(queue_->front());
  queue_->pop_front();
  unit.set_started(unit.started() + 1);
  set_status(unit, pb::Run::RUNNING);

  pb::TaskId id;
  id.set_run(run_.id());
  id.set_unit(unit.index());
  id.set_attempt(unit.started());
  id.set_token(grant.lease());
  for (auto& [node_id, task] : plan_tasks(run_, id, unit.restarts(), grant)) {
    const std::string node = node_of(task.allocations(0)).value_or("");
    pb::TaskState state;
    *state.mutable_id() = task.id();
    *state.mutable_allocations() = task.allocations();
    state.set_working(static_cast<std::uint32_t>(
        std::ranges::count(task.processes(), false, &pb::ProcessPlan::auxiliary)));
    attempts_.try_emplace(grant.lease(), task.id()).first->second.note(node, state);
    for (const pb::Allocation& allocation : task.allocations()) {
      note_place(*roll_.mutable_places(), place_of(allocation, ""));
    }
    *task.mutable_environment() = environment_;
    *desk_.orders[node].add_start() = std::move(task);
  }
}

// ---- Stopping them

void JobRun::preempt(std::uint64_t token, const std::string& reason) {
  granted_.erase(token);
  if (const auto entry = attempts_.find(token);
      entry != attempts_.end() && !entry->second.decided()) {
    entry->second.cut_short("it was preempted, as " + reason);
    review(entry);
  }
}

void JobRun::stop(pb::Run::Status status) {
  stopping_ = stopping_.value_or(status);
  for (const std::uint64_t token : std::exchange(requested_, {})) {
    desk_.release(token);
  }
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
  } else if ((stopping_ || attempt.decided()) && !std::exchange(attempt.stop_ordered, true)) {
    for (const auto& [node, task] : attempt.tasks()) {
      desk_.orders[node].add_stop(entry->first);
    }
  }
}

// ---- Hearing from nodes

bool JobRun::note(const std::string& node, const pb::TaskState& task) {
  const pb::TaskId& id = task.id();
  auto entry = attempts_.find(id.token());
  if (entry == attempts_.end()) {
    if (!unheard_.contains(node) || id.unit() >= statuses_.size() ||
        statuses_[id.unit()] != pb::Run::QUEUED ||
        id.attempt() <= unit_record(id.unit()).closed()) {
      // Its outcome may be on its way to the disk, and the node must keep it until then.
      return closing_.contains(id.token());
    }
    pb::Unit& unit = unit_record(id.unit());
    unit.set_started(id.attempt());
    set_status(unit, pb::Run::RUNNING);
    desk_.owners.emplace(id.token(), this);
    entry = attempts_.try_emplace(id.token(), id).first;
  } else if (!entry->second.tasks().contains(node) && !unheard_.contains(node)) {
    return false;
  }
  for (const pb::Exit& exit : task.exits()) {
    const auto allocation =
        std::ranges::find(task.allocations(), exit.group(), &pb::Allocation::group);
    if (allocation != task.allocations().end() && !exit.program().empty()) {
      note_place(*roll_.mutable_places(), place_of(*allocation, exit.program()));
    }
  }
  entry->second.note(node, task);
  review(entry);
  advance();
  return true;
}

void JobRun::finish_hearing(const std::string& node, const std::set<std::uint64_t>& tokens) {
  if (!roll_.nodes().contains(node)) {
    return;
  }
  for (auto& [token, attempt] : attempts_) {
    if (!tokens.contains(token)) {
      attempt.lose(node, "the order to start it was lost with a link");
    }
    // An order to stop may have been lost too.
    attempt.stop_ordered = false;
  }
  unheard_.erase(node);
  review_all();
  advance();
}

void JobRun::lose(const std::string& node, const std::string& why) {
  if (roll_.mutable_nodes()->erase(node) == 0) {
    return;
  }
  stored_roll_.erase(node);
  unheard_.erase(node);
  save_roll();
  for (auto& [token, attempt] : attempts_) {
    if (const auto task = attempt.tasks().find(node);
        task != attempt.tasks().end() && !task->second.done()) {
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
  desk_.release(token);
  const std::uint64_t index = attempt.id().unit();
  pb::Unit& unit = unit_record(index);
  unit.set_closed(attempt.id().attempt());
  conclude(unit, attempt.verdict(run_.spec()));
  const bool again = unit.status() == pb::Run::QUEUED;
  if (unit.status() == pb::Run::SUCCEEDED) {
    units_.erase(index);
  } else if (units_.size() > max_records_with_detail) {
    unit.set_error(unit.error().substr(0, unit.error().find('\n')));
  }
  std::vector<std::string> nodes;
  for (const auto& [node, task] : attempt.tasks()) {
    nodes.push_back(node);
  }
  closing_.insert(token);
  // Until its outcome is stored, a restarted coordinator could take a new attempt for a twin.
  statuses_[index] = again ? static_cast<char>(pb::Run::RUNNING) : statuses_[index];
  once_saved(again || !queue_ || queue_->empty(), [=, this] {
    closing_.erase(token);
    for (const std::string& node : nodes) {
      desk_.orders[node].add_forget(token);
    }
    if (again) {
      statuses_[index] = pb::Run::QUEUED;
      if (queue_) {
        queue_->push_front(index);
      }
    }
  });
}

void JobRun::conclude(pb::Unit& unit, const Attempt::Verdict& verdict) {
  const std::uint32_t max_restarts = run_.spec().experiment().job().max_restarts();
  if (verdict.kind == Kind::cut_short) {
    if (!stopping_) {
      notify(unit.index(), verdict.text + "; it goes back into the queue");
    }
    set_status(unit, pb::Run::QUEUED);
    return;
  }
  unit.set_exit_code(verdict.exit_code);
  unit.set_error(verdict.text);
  if (verdict.kind == Kind::succeeded) {
    set_status(unit, pb::Run::SUCCEEDED);
  } else if (verdict.kind == Kind::failed && unit.restarts() < max_restarts && !stopping_) {
    unit.set_restarts(unit.restarts() + 1);
    ++restarts_;
    notify(unit.index(),
           fmt::format("restart {} of {}, as {}", unit.restarts(), max_restarts, verdict.text));
    set_status(unit, pb::Run::QUEUED);
  } else {
    if (run_.spec().experiment().has_tune()) {
      notify(unit.index(), verdict.text);
    }
    set_status(unit, pb::Run::FAILED);
  }
}

pb::Unit& JobRun::unit_record(std::uint64_t index) {
  pb::Unit& unit = units_[index];
  unit.set_index(index);
  return unit;
}

void JobRun::set_status(pb::Unit& unit, pb::Run::Status status) {
  unit.set_status(status);
  statuses_[unit.index()] = static_cast<char>(status);
  *(*desk_.unsaved.mutable_runs())[run_.id()].add_units() = unit;
}

void JobRun::save_roll() { *(*desk_.unsaved.mutable_runs())[run_.id()].mutable_roll() = roll_; }

void JobRun::once_saved(bool urgent, std::function<void()> then) {
  ++saves_awaited_;
  desk_.save_is_urgent |= urgent;
  desk_.once_saved.emplace_back([this, then = std::move(then)] {
    --saves_awaited_;
    then();
    advance();
  });
}

// ---- Telling others

void JobRun::set_obstacle(const std::string& reason) {
  if (waits_for_room() && std::exchange(obstacle_, reason) != reason) {
    desk_.changed.insert(this);
  }
}

void JobRun::notify(std::uint64_t unit, const std::string& text) {
  const bool sweep = run_.spec().experiment().has_tune();
  if (sweep && ++notices_ > max_notices_of_trials + 1) {
    return;
  }
  pb::Notice& notice = desk_.notices.emplace_back();
  notice.set_run(run_.id());
  notice.set_text(sweep ? fmt::format("trial {}: {}", unit, text) : text);
  if (notices_ > max_notices_of_trials) {
    notice.set_text("more trials have had trouble; `troupe status` has the rest");
  }
}

pb::JobResult JobRun::job_result() const {
  pb::JobResult result;
  result.set_restarts(restarts_);
  result.set_statuses(statuses_);
  for (auto entry = units_.begin();
       entry != units_.end() && result.failures_size() < max_failures_listed; ++entry) {
    if (entry->second.status() == pb::Run::FAILED) {
      *result.add_failures() = entry->second;
    }
  }
  if (!result.failures().empty()) {
    result.set_exit_code(result.failures(0).exit_code());
  }
  return result;
}

pb::Progress JobRun::progress() const {
  pb::Progress progress;
  progress.set_run(run_.id());
  *progress.mutable_job() = job_result();
  *progress.mutable_places() = roll_.places();
  progress.set_queued(statuses_.find_first_not_of(static_cast<char>(pb::Run::QUEUED)) ==
                      std::string::npos);
  if (!unheard_.empty()) {
    progress.set_waiting(fmt::format("{} that ran it before must report, or its lease run out",
                                     unheard_.size() == 1 ? "a node" : "each node"));
  } else if (waits_for_room()) {
    progress.set_waiting(obstacle_);
  }
  return progress;
}

pb::Run JobRun::result() const {
  pb::Run run = run_;
  pb::JobResult& job = *run.mutable_job() = job_result();
  *run.mutable_places() = roll_.places();
  const auto count = [&](pb::Run::Status status) {
    return static_cast<std::size_t>(std::ranges::count(statuses_, static_cast<char>(status)));
  };
  if (count(pb::Run::SUCCEEDED) == statuses_.size()) {
    run.set_status(pb::Run::SUCCEEDED);
    job.set_exit_code(0);
  } else if (stopping_ && count(pb::Run::QUEUED) > 0) {
    run.set_status(*stopping_);
    std::ranges::replace(*job.mutable_statuses(), static_cast<char>(pb::Run::QUEUED),
                         static_cast<char>(*stopping_));
  } else {
    const pb::Unit& first = job.failures(0);
    run.set_status(pb::Run::FAILED);
    run.set_error(run.spec().experiment().has_tune()
                      ? fmt::format("{} of {} failed; in trial {}, {}", count(pb::Run::FAILED),
                                    count_of(statuses_.size(), "trial"), first.index(),
                                    first.error())
                      : first.error());
  }
  return run;
}

}  // namespace troupe
