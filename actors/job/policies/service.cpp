#include "actors/job/policies/service.hpp"

#include <algorithm>

#include <fmt/ranges.h>
#include "actors/base/machine.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/job/diagnosis.hpp"
#include "actors/job/job_plan.hpp"

namespace troupe {
namespace {

/// How long a process has to end by itself before it is killed.
constexpr double stop_grace_seconds = 3;
/// A main process may first have to copy `files` and run `setup`.
constexpr Duration first_attach_limit = 1h;
constexpr Duration reattach_limit = 1min;

}  // namespace

ServicePolicy::ServicePolicy(JobRun& run, const pb::OpenedRun& opened)
    : run_(run),
      table_(run.table()),
      spec_(run.record().spec()),
      request_(request_for_worker(spec_, spec_.local())),
      record_(opened.records().empty() ? pb::TrialRecord() : opened.records(0)) {
  *job_.mutable_resources() = spec_.experiment().pool().resources();
  job_.set_grace(stop_grace_seconds);
  // An embedded run's processes ended with the command that ran it before.
  main_ended_ = is_embedded(spec_);
}

// ---- The main process

void ServicePolicy::start_main() {
  while (!processes_.empty()) {
    drop(processes_.begin()->first);
  }
  unreported_.clear();
  main_started_ = true;
  main_ended_ = attached_ = false;
  // The run's own count is stored already, so the trainer of an embedded run need not wait.
  record_.set_started(std::max(record_.started() + 1, run_.record().attempt()));
  *run_.changes().add_records() = record_;
  if (hosts_own_trainer(spec_)) {
    table_.outbox.to_host.push_back(setup_for(main_process));
    *table_.outbox.to_host.back().mutable_environment() = run_.environment();
    return;
  }
  run_.once_saved(true, [this] {
    processes_[main_process].request.set_local(true);
    waiting_.insert(main_process);
  });
}

bool ServicePolicy::is_main(const pb::ProcessId& process) const {
  return process.attempt() == record_.started() && !main_ended_;
}

void ServicePolicy::attach(const pb::AttachService& request) {
  attached_ = true;
  socket_ = request.socket();
  unreported_ = {request.workers().begin(), request.workers().end()};
  for (auto entry = processes_.upper_bound(main_process); entry != processes_.end();) {
    if (const std::uint64_t number = (entry++)->first; unreported_.erase(number) == 0) {
      drop(number);
    }
  }
  if (stop_) {
    *add_order().mutable_stop() = *stop_;
  }
  run_.review_all();
  run_.advance();
}

void ServicePolicy::detach() {
  attached_ = false;
  attach_by_ = table_.now + reattach_limit;
}

void ServicePolicy::take(const pb::ServiceRequest& request) {
  if (request.has_finish()) {
    result_ = request.finish();
    run_.stop(result_->status(), stop_.value_or(pb::StopRun()).error());
    return;
  }
  if (request.has_start()) {
    processes_[request.start().number()].request = request.start();
    waiting_.insert(request.start().number());
  } else {
    drop(request.stop());
    run_.review_all();
  }
  run_.advance();
}

bool ServicePolicy::stops_by_itself(const pb::StopRun& request) {
  if (!stop_ && attached_) {
    *add_order().mutable_stop() = request;
  }
  stop_ = stop_.value_or(request);
  return attached_;
}

void ServicePolicy::end_main(const Attempt& attempt) {
  main_ended_ = true;
  attached_ = false;
  const pb::AttemptRecord outcome = diagnose(attempt, job_);
  const auto& exits = attempt.assignments().begin()->second.exits();
  const bool training = spec_.experiment().has_train();
  // An earlier coordinator may have stopped it, and then failed to store the run's end.
  const bool blameless = attempt.cut() || outcome.reason() == pb::AttemptRecord::STOPPED;
  const std::string what = fmt::format(
      "the {}'s process {}", training ? "trainer" : "driver",
      blameless || exits.empty() ? "ended, as " + outcome.text() : describe_exit(exits[0], job_));
  // A driver's own work need not be safe to repeat, so only its user starts it again.
  const bool killed = (training || !spec_.detached_actor().empty()) &&
                      outcome.reason() == pb::AttemptRecord::KILLED &&
                      record_.restarts() < spec_.experiment().pool().max_restarts();
  if (const auto& cut = attempt.cut(); cut && cut->suspicious) {
    losses_.push_back(cut->text);
  }
  if (stop_) {
    run_.stop(stop_->status(), stop_->error());
  } else if (losses_.size() >= job_.max_lost_attempts()) {
    run_.stop(
        pb::Run::FAILED,
        fmt::format("its main process was lost {} times in a row, with no new checkpoint\n  {}",
                    losses_.size(), fmt::join(losses_, "\n  ")));
  } else if (blameless || killed) {
    record_.set_restarts(record_.restarts() + (killed ? 1 : 0));
    run_.notify(what.substr(0, what.find('\n')) + "; starting another from the last checkpoint");
    main_started_ = false;
  } else {
    run_.stop(pb::Run::FAILED, what);
  }
}

// ---- Starting processes

void ServicePolicy::advance() {
  // After a restart, the earlier main process may yet be reported.
  if (!main_started_ && (main_ended_ || run_.all_heard())) {
    start_main();
  }
  if (run_.all_heard()) {
    for (const std::uint64_t number : std::exchange(unreported_, {})) {
      tell(number, pb::WorkerNews::WITHDRAWN, "its place was lost with the coordinator");
    }
  }
  if (run_.awaited() == waiting_.size()) {
    return;
  }
  for (const std::uint64_t number : waiting_) {
    Process& process = processes_.at(number);
    if (run_.awaits(process.token)) {
      continue;
    }
    pb::AllocationRequest request = request_for(process.request);
    if (number == main_process) {
      request.mutable_demands(0)->mutable_resources()->Clear();
      request.mutable_demands(0)->mutable_resources()->set_cpus(0);
      request.mutable_requester()->set_preemptible(false);
    } else {
      request_ = request;
    }
    process.token = run_.request(request);
  }
}

pb::AllocationRequest ServicePolicy::request_for(const pb::StartWorker& worker) const {
  pb::AllocationRequest request = request_for_worker(spec_, worker.local());
  request.set_spare(worker.spare());
  *request.mutable_avoid_nodes() = worker.avoid_nodes();
  if (worker.has_resources()) {
    pb::Resources& resources = *request.mutable_demands(0)->mutable_resources() =
        worker.resources();
    // Processes on the coordinator's machine share its CPUs, but cannot have more than there are.
    if (worker.local() && resources.cpus() <= usable_cpus()) {
      resources.set_cpus(0);
    }
  }
  return request;
}

pb::ProcessSetup ServicePolicy::setup_for(std::uint64_t number) const {
  pb::ProcessSetup setup;
  setup.mutable_id()->set_run(run_.record().id());
  setup.mutable_id()->set_attempt(record_.started());
  setup.mutable_id()->set_number(number);
  setup.set_folder(spec_.folder());
  if (number == main_process) {
    *setup.mutable_run() = run_.record();
  } else {
    *setup.mutable_run()->mutable_spec()->mutable_experiment() = spec_.experiment();
    *setup.mutable_run()->mutable_spec()->mutable_plugins() = spec_.plugins();
    setup.mutable_run()->mutable_spec()->set_user(spec_.user());
    if (const pb::StartWorker& worker = processes_.at(number).request; worker.has_resources()) {
      *setup.mutable_run()
           ->mutable_spec()
           ->mutable_experiment()
           ->mutable_pool()
           ->mutable_resources() = worker.resources();
    }
    setup.set_socket(socket_);
  }
  return setup;
}

bool ServicePolicy::start(const pb::AllocationGranted& grant) {
  const std::optional<std::uint64_t> number = number_of(grant.token());
  if (!number) {
    return false;
  }
  waiting_.erase(*number);
  const pb::StartWorker& request = processes_.at(*number).request;
  if (*number == main_process) {
    attach_by_ = table_.now + first_attach_limit;
  } else {
    *tell(*number, pb::WorkerNews::PLACED, "").mutable_allocation() = grant.allocations(0);
  }
  if (request.thread()) {
    return true;
  }
  pb::StartAssignment assignment;
  pb::AssignmentId& id = *assignment.mutable_id();
  id.set_run(run_.record().id());
  id.set_trial(*number);
  id.set_attempt(record_.started());
  id.set_token(grant.token());
  id.set_parts(1);
  id.set_spare(request.spare());
  *assignment.mutable_allocations() = grant.allocations();
  *assignment.mutable_service() = setup_for(*number);
  *assignment.mutable_job() = job_of(*number);
  *assignment.mutable_files() = spec_.tree();
  assignment.set_copy_size(spec_.copy_size());
  assignment.set_folder(spec_.folder());
  assignment.set_run_folder(run_.record().folder());
  assignment.set_output("output");
  assignment.set_nodes(1);
  assignment.set_submitted(run_.record().submitted());
  pb::ProcessPlan& process = *assignment.add_processes();
  process.set_rank(static_cast<std::uint32_t>(*number));
  process.set_memory(*number == main_process ? 0 : assignment.job().resources().memory());
  run_.assign(std::move(assignment));
  return true;
}

pb::Job ServicePolicy::job_of(std::uint64_t number) const {
  pb::Job job = job_;
  if (const pb::StartWorker& worker = processes_.at(number).request; worker.has_resources()) {
    *job.mutable_resources() = worker.resources();
  }
  return job;
}

bool ServicePolicy::adopt(const pb::AssignmentId& id) {
  const bool wanted = id.trial() == main_process || !attached_ || unreported_.erase(id.trial()) > 0;
  if (id.attempt() != record_.started() || main_ended_ || !wanted) {
    return false;
  }
  processes_[id.trial()].token = id.token();
  if (id.trial() == main_process) {
    main_started_ = true;
    attach_by_ = table_.now + reattach_limit;
  }
  return true;
}

std::optional<std::uint64_t> ServicePolicy::number_of(std::uint64_t token) const {
  const auto found =
      std::ranges::find(processes_, token, [](const auto& entry) { return entry.second.token; });
  return found == processes_.end() ? std::nullopt : std::optional(found->first);
}

void ServicePolicy::note_unplaceable(std::uint64_t token) {
  if (const auto number = number_of(token)) {
    tell(*number, pb::WorkerNews::UNPLACEABLE, "");
  }
}

bool ServicePolicy::has_workers() const {
  return std::ranges::any_of(processes_, [this](const auto& entry) {
    return entry.first != main_process && !waiting_.contains(entry.first);
  });
}

void ServicePolicy::note_pending(const pb::PendingReason& reason) {
  *add_order().mutable_pending() = reason;
}

// ---- Ending them

void ServicePolicy::drop(std::uint64_t number) {
  const auto process = processes_.extract(number);
  waiting_.erase(number);
  unreported_.erase(number);
  const std::uint64_t token = process.empty() ? 0 : process.mapped().token;
  if (const auto attempt = run_.attempts().find(token); attempt != run_.attempts().end()) {
    attempt->second.cut_short(pb::AttemptRecord::STOPPED, "it is no longer wanted");
  } else if (token != 0) {
    run_.forget_request(token);
    table_.release(token);
  }
}

void ServicePolicy::wind_down() {
  while (!processes_.empty()) {
    drop(processes_.begin()->first);
  }
}

void ServicePolicy::revoke(const pb::AllocationRevoked& revoked, Attempt* /*attempt*/) {
  if (const auto number = number_of(revoked.token());
      number && *number != main_process && !waiting_.contains(*number)) {
    const auto kind =
        revoked.preempted() || revoked.drained() ? pb::WorkerNews::WITHDRAWN : pb::WorkerNews::LOST;
    tell(*number, revoked.node_lost() ? pb::WorkerNews::NODE_LOST : kind, revoked.reason());
    // Without the main process's help, the allocation must still go back.
    if (!revoked.node_lost()) {
      drop(*number);
    }
  }
}

void ServicePolicy::tick() {
  if (const auto main = processes_.find(main_process);
      main != processes_.end() && !attached_ && table_.now > attach_by_ &&
      run_.attempts().contains(main->second.token)) {
    run_.attempts()
        .at(main->second.token)
        .cut_short(pb::AttemptRecord::HUNG, "it stopped answering", true);
  }
  if (stop_ && !attached_ && !run_.stopping()) {
    run_.stop(stop_->status(), stop_->error());
  }
  // A node without a link cannot be told to stop a process, and is not waited for. It ends the
  // process when it joins again, or when its lease runs out.
  bool changed = false;
  for (auto& [token, attempt] : run_.attempts()) {
    const std::string node = attempt.assignments().begin()->first;
    const bool awaited = attempt.id().trial() == main_process && !run_.stopping();
    if (attempt.decided() && !awaited && !table_.is_linked(node)) {
      attempt.lose(node, "its node was lost");
    }
    changed |= attempt.decided();
  }
  if (changed) {
    run_.review_all();
    run_.advance();
  }
}

/// The main process hears of a worker's end at once, and not only when its log has been stored.
void ServicePolicy::follow(const Attempt& attempt) {
  const std::uint64_t number = attempt.id().trial();
  const auto& exits = attempt.assignments().begin()->second.exits();
  if (const auto process = processes_.find(number);
      number == main_process || process == processes_.end() ||
      process->second.token != attempt.id().token() || (exits.empty() && !attempt.cut())) {
    return;
  }
  if (const auto& cut = attempt.cut()) {
    tell(number, cut->suspicious ? pb::WorkerNews::LOST : pb::WorkerNews::WITHDRAWN, cut->text);
  } else if (exits[0].program().empty()) {
    tell(number, pb::WorkerNews::NOT_STARTED, exits[0].detail());
  } else {
    tell(number, pb::WorkerNews::CRASHED, describe_exit(exits[0], job_of(number)))
        .set_culprit(exits[0].culprit());
  }
  processes_.erase(number);
}

void ServicePolicy::close(const Attempt& attempt) {
  follow(attempt);
  table_.release(attempt.id().token());
  if (attempt.id().trial() == main_process && processes_.erase(main_process) > 0) {
    end_main(attempt);
  }
}

// ---- Telling

pb::ServiceOrder& ServicePolicy::add_order() {
  return table_.outbox.to_services.emplace_back(run_.record().id(), pb::ServiceOrder()).second;
}

pb::WorkerNews& ServicePolicy::tell(std::uint64_t number, pb::WorkerNews::Kind kind,
                                    const std::string& text) {
  pb::WorkerNews& news = *add_order().mutable_worker();
  news.set_number(number);
  news.set_kind(kind);
  news.set_text(text);
  return news;
}

void ServicePolicy::conclude(pb::Run& run) const {
  if (result_) {
    run = *result_;
    run.set_attempt(run_.record().attempt());
  } else {
    *run.mutable_places() = run_.record().places();
    run.set_status(run_.stopping().value_or(pb::Run::INTERRUPTED));
  }
}

}  // namespace troupe
