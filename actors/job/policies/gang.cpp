#include "actors/job/policies/gang.hpp"

#include <algorithm>

#include "actors/base/text.hpp"
#include "actors/job/job_context.hpp"
#include "actors/job/job_plan.hpp"

namespace troupe {

GangPolicy::GangPolicy(JobRun& run, const pb::RunSpec& spec, pb::TrialRecord record, bool best)
    : BatchPolicy(run, spec, 1, best), membership_(run, spec) {
  record.set_index(0);
  restore(std::move(record));
}

std::unique_ptr<Policy> GangPolicy::for_winner(JobRun& run, pb::TrialRecord record) {
  auto spec = std::make_unique<pb::RunSpec>(run.record().spec());
  spec->mutable_experiment()->Swap(spec->mutable_best());
  // The winner's readings are those of its trial.
  record.mutable_trial()->clear_readings();
  auto policy = std::make_unique<GangPolicy>(run, *spec, std::move(record), true);
  policy->own_spec_ = std::move(spec);
  return policy;
}

pb::AllocationRequest GangPolicy::next_request() {
  return membership_.next_request(record_of(0).context());
}

void GangPolicy::note_unplaceable(std::uint64_t token) {
  if (finished() || !run_.forget_request(token)) {
    return;
  }
  membership_.keep(token);
  if (lift_quarantine(*record_of(0).mutable_context())) {
    run_.notify("no other node can take its place, so it goes on where it failed");
    run_.advance();
  } else {
    give_up("too few nodes are left, as " + record_of(0).error());
  }
}

void GangPolicy::give_up(const std::string& why) {
  run_.withdraw_requests();
  queue_.emplace();
  pb::TrialRecord& record = record_of(0);
  record.set_error(why);
  record.set_exit_code(1);
  set_status(record, pb::Run::FAILED);
  run_.advance();
}

/// Nodes that have not been checked first run the node check, in pairs, as an attempt of its own.
void GangPolicy::launch(const pb::AssignmentId& given, const pb::TrialRecord& record,
                        const Allocations& allocations) {
  pb::AssignmentId id = given;
  const pb::JobContext& context = record.context();
  const NodeCheck::Names names = node_names(allocations);
  id.set_check(job().has_node_check() && job().node_check().enabled() &&
               std::ranges::any_of(names, [&](const std::string& name) {
                 return std::ranges::count(context.checked(), name) == 0;
               }));
  if (id.check()) {
    std::vector<Attempt::Nodes> worlds;
    for (const NodeCheck::Names& pair : check_.pair_up(names)) {
      Allocations world;
      std::ranges::copy_if(allocations, std::back_inserter(world), [&](const auto& one) {
        return std::ranges::count(pair, one.node()) > 0;
      });
      worlds.push_back(launch_world(id, record, world));
    }
    run_.attempts().at(id.token()).set_worlds(std::move(worlds));
    return;
  }
  launch_world(id, record, allocations);
  if (std::ranges::any_of(context.history(), [](const pb::AttemptRecord& earlier) {
        return earlier.reason() != pb::AttemptRecord::NODE_CHECK;
      })) {
    run_.notify(fmt::format("attempt {} starts on {}, {}", id.attempt(),
                            count_of(id.parts(), "node"), describe_restart_point(context, job())));
  }
}

void GangPolicy::tick() {
  if (run_.waits_for_room() && membership_.last_call_is_over()) {
    run_.withdraw_requests();
    run_.advance();
  }
  BatchPolicy::tick();
  for (auto& [token, attempt] : run_.attempts()) {
    if (run_.stopping() || !is_audible(attempt)) {
      continue;
    }
    if (const std::uint32_t more = membership_.look_for_more(attempt, record_of(0).context())) {
      attempt.cut_short(pb::AttemptRecord::RESIZED, count_of(more, "more node") + " came");
    }
    attempt.give_orders(table_.outbox.orders, false);
  }
}

/// A job that can do without the node leaves it at once.
void GangPolicy::revoke(const pb::AllocationRevoked& revoked, Attempt* attempt) {
  membership_.take_revocation(revoked.token());
  BatchPolicy::revoke(revoked, attempt);
  if (attempt != nullptr && elastic() && attempt->id().parts() > job().nodes().min() &&
      can_grow(job())) {
    // A pool drains its machines as their time runs out, which would otherwise go on for ever.
    const bool counts = !revoked.drained() || !run_.record().spec().node_group().empty();
    attempt->cut_short(pb::AttemptRecord::NODE_LOST, revoked.reason(), counts);
  }
}

void GangPolicy::follow(const Attempt& attempt) {
  begin_attempt(*record_of(0).mutable_context(), attempt, table_.wall_time);
  BatchPolicy::follow(attempt);
}

pb::AttemptRecord GangPolicy::judge(pb::TrialRecord& record, const Attempt& attempt) {
  pb::JobContext& context = *record.mutable_context();
  pb::AttemptRecord outcome = BatchPolicy::judge(record, attempt);
  if (attempt.id().check() && !attempt.cut() && !run_.stopping()) {
    outcome = check_.judge(attempt, job(), context);
  } else if (attempt.id().check()) {
    outcome.set_reason(pb::AttemptRecord::NODE_CHECK);
    outcome.set_text("the node check was cut short");
    outcome.set_action(pb::AttemptRecord::CHECK_AGAIN);
  } else if (outcome.action() == pb::AttemptRecord::RESTART_RANKS && !spec_.local() &&
             count_against_node(context, outcome, job(), table_.wall_time)) {
    outcome.set_action(pb::AttemptRecord::REPLACE_NODE);
  }
  end_attempt(context, outcome, table_.wall_time);
  return outcome;
}

void GangPolicy::release(std::uint64_t token, bool again) {
  membership_.keep(token);
  if (!again) {
    membership_.release_all();
  }
}

void GangPolicy::add_to(pb::JobResult& result) const {
  const pb::TrialRecord& record = records_.at(0);
  if (best_) {
    (*result.mutable_best() = record).clear_context();
    result.mutable_best()->clear_readings();
    result.mutable_best()->set_status(static_cast<pb::Run::Status>(statuses_[0]));
  }
  *result.mutable_recorded() = record.recorded();
  if (record.status() == pb::Run::FAILED) {
    result.set_exit_code(record.exit_code());
  }
  pb::JobContext& context = *result.mutable_context() = record.context();
  if (!run_.attempts().empty() && (run_.stopping() || run_.attempts().begin()->second.decided())) {
    context.set_stage(pb::JobContext::STOPPING);
  } else if (run_.ending()) {
    context.set_stage(pb::JobContext::STOPPED);
    context.set_pending(pb::AttemptRecord::NONE);
  }
}

void GangPolicy::describe(pb::Progress& progress) {
  BatchPolicy::describe(progress);
  add_to(*progress.mutable_job());
  if (run_.waits_for_room() && membership_.in_last_call() && !progress.waiting().empty()) {
    progress.set_waiting(fmt::format("it waits up to {1} for {0} nodes, then starts on {2} or more",
                                     job().nodes().max(), format_seconds(job().last_call()),
                                     job().nodes().min()));
  }
}

void GangPolicy::conclude(pb::Run& run) const {
  BatchPolicy::conclude(run);
  pb::JobResult& result = *run.mutable_job();
  result.clear_exit_code();
  add_to(result);
  if (statuses_[0] == pb::Run::SUCCEEDED) {
    run.set_status(pb::Run::SUCCEEDED);
    result.set_exit_code(0);
  } else if (statuses_[0] == pb::Run::FAILED) {
    run.set_status(pb::Run::FAILED);
    run.set_error((best_ ? "with the best values, " : "") + records_.at(0).error());
  } else {
    run.set_status(run_.stopping().value_or(pb::Run::INTERRUPTED));
    best_ ? result.mutable_best()->set_status(run.status())
          : count_unfinished_as(run.status(), result);
  }
}

}  // namespace troupe
