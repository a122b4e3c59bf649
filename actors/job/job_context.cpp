#include "actors/job/job_context.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "actors/base/text.hpp"
#include "actors/job/diagnosis.hpp"

namespace troupe {
namespace {

using Record = pb::AttemptRecord;

constexpr int max_history = 32;
/// An attempt that lasts this long clears its nodes of earlier failures.
constexpr double seconds_to_redeem = 600;

/// Puts the time from `behind_since` down to the failure before it.
void charge(pb::JobContext& context, double until) {
  const double seconds = std::max(0.0, until - context.behind_since());
  context.set_seconds_lost(context.seconds_lost() + seconds);
  context.set_behind_since(0);
  auto& history = *context.mutable_history();
  const auto cause = std::ranges::find_if(history.rbegin(), history.rend(), [](const Record& one) {
    return one.ended() > 0 && one.reason() != Record::NODE_CHECK;
  });
  if (cause != history.rend()) {
    cause->set_seconds_lost(cause->seconds_lost() + seconds);
  }
}

void follow_steps(pb::JobContext& context, const pb::RankState& leader) {
  if (!context.has_step()) {
    // From here on, goodput goes by steps.
    context.set_began(leader.first_step_at());
    context.set_seconds_lost(0);
    context.set_behind_since(0);
  }
  if (leader.step() > leader.first_step()) {
    context.set_step_seconds((leader.step_at() - leader.first_step_at()) /
                             static_cast<double>(leader.step() - leader.first_step()));
  }
  if (leader.caught_up_at() == 0) {
    return;
  }
  if (context.behind_since() > 0) {
    charge(context, leader.caught_up_at() - context.step_seconds());
  }
  context.set_step(std::max(context.step(), leader.step()));
  context.set_until(leader.step_at());
}

}  // namespace

void begin_attempt(pb::JobContext& context, const Attempt& attempt, double now) {
  auto& history = *context.mutable_history();
  const bool check = attempt.id().check();
  if (history.empty() || history.rbegin()->attempt() != attempt.id().attempt()) {
    if (history.size() >= max_history) {
      history.erase(history.begin());
    }
    history.Add()->set_attempt(attempt.id().attempt());
    history.rbegin()->set_started(now);
    if (!check && !context.has_step()) {
      context.set_began(context.began() > 0 ? context.began() : now);
      if (context.behind_since() > 0) {
        charge(context, now);
      }
    }
  }
  auto& members = *history.rbegin()->mutable_members();
  if (std::ssize(attempt.assignments()) > members.size()) {
    members.Clear();
    for (const auto& [node, assignment] : attempt.assignments()) {
      pb::Member& member = *members.Add();
      member.set_node(assignment.allocations(0).node());
      member.set_first_rank(assignment.ranks().empty() ? 0 : assignment.ranks(0).rank());
      member.set_ranks(assignment.ranks_size());
    }
    std::ranges::stable_sort(members, {}, &pb::Member::first_rank);
  }
  context.set_stage(check ? pb::JobContext::CHECKING : pb::JobContext::RUNNING);
  context.set_pending(Record::NONE);
}

bool follow_attempt(pb::JobContext& context, const Attempt& attempt) {
  if (attempt.id().check()) {
    return false;
  }
  if (const pb::RankState* leader = attempt.leader()) {
    *context.mutable_metrics() = leader->metrics();
    if (leader->has_step()) {
      follow_steps(context, *leader);
      if (!context.history().empty()) {
        context.mutable_history()->rbegin()->set_step(leader->step());
      }
    }
  }
  const bool first_copy =
      !context.mirrored() && std::ranges::any_of(attempt.assignments(), [](const auto& assignment) {
        return assignment.second.mirrored();
      });
  context.set_mirrored(context.mirrored() || first_copy);
  const auto age = [](const pb::SavedState& save) {
    return std::pair(save.attempt(), save.number());
  };
  const std::optional<pb::SavedState> whole = attempt.checkpoint();
  if (!whole || age(*whole) <= age(context.checkpoint())) {
    return first_copy;
  }
  *context.mutable_checkpoint() = *whole;
  return true;
}

Record::Action choose_action(const Record& diagnosis, const Attempt& attempt, const pb::Job& job,
                             std::uint32_t restarts) {
  const Record::Reason reason = diagnosis.reason();
  if (!is_failure(reason)) {
    return reason == Record::SUCCEEDED ? Record::NONE : Record::REGROUP;
  }
  // Each rank holds a whole model, so the same memory would run out again.
  const bool all_reduce =
      attempt.id().parts() > 1 || attempt.assignments().begin()->second.ranks_size() > 1;
  if (restarts >= job.max_restarts() || diagnosis.action() == Record::ABORT ||
      reason == Record::TIME_LIMIT || (reason == Record::MEMORY && all_reduce)) {
    return Record::ABORT;
  }
  return Record::RESTART_RANKS;
}

bool count_against_node(pb::JobContext& context, const Record& diagnosis, const pb::Job& job,
                        double now) {
  const Record::Reason reason = diagnosis.reason();
  const bool soon =
      !context.history().empty() && now - context.history().rbegin()->started() < seconds_to_redeem;
  context.set_strikes(soon && context.suspect() == diagnosis.node() ? context.strikes() + 1 : 1);
  context.set_suspect(diagnosis.node());
  if (reason != Record::HARDWARE && context.strikes() < job.quarantine_after()) {
    return false;
  }
  (*context.mutable_quarantined())[diagnosis.node()] =
      reason == Record::HARDWARE
          ? "a failure pointed to its hardware"
          : fmt::format("{} in a row began there", count_of(context.strikes(), "failure"));
  context.set_strikes(0);
  return true;
}

void end_attempt(pb::JobContext& context, const Record& outcome, double now) {
  const bool last = outcome.action() == Record::NONE || outcome.action() == Record::ABORT;
  if (outcome.reason() != Record::NODE_CHECK) {
    const bool never_caught_up = context.behind_since() > 0;
    if (never_caught_up) {
      charge(context, now);
    }
    if (never_caught_up || !context.has_step()) {
      context.set_until(now);
    }
    // The time that the other ranks took to stop after the first failure is lost too.
    const double started = context.history().empty() ? now : context.history().rbegin()->started();
    const double failed = outcome.ended() > started ? std::min(outcome.ended(), now) : now;
    context.set_behind_since(last ? 0 : std::min(failed, context.until()));
  }
  context.set_stage(last ? pb::JobContext::STOPPED : pb::JobContext::RESTARTING);
  context.set_pending(last ? Record::NONE : outcome.action());
  if (!context.history().empty()) {
    Record& record = *context.mutable_history()->rbegin();
    record.MergeFrom(outcome);
    record.set_ended(now);
  }
}

bool lift_quarantine(pb::JobContext& context) {
  auto& quarantined = *context.mutable_quarantined();
  const std::size_t before = quarantined.size();
  for (auto node = quarantined.begin(); node != quarantined.end();) {
    node = std::ranges::count(context.faulty(), node->first) > 0 ? std::next(node)
                                                                 : quarantined.erase(node);
  }
  return quarantined.size() < before;
}

std::string describe_restart_point(const pb::JobContext& context, const pb::Job& job) {
  if (context.has_checkpoint()) {
    return fmt::format("from the checkpoint of step {}", context.checkpoint().step());
  }
  if (job.has_checkpoint_dir()) {
    return context.mirrored() ? "from the files in checkpoint_dir"
                              : "from zero, as nothing in checkpoint_dir had been copied yet";
  }
  return "from zero, unless it keeps checkpoints of its own";
}

}  // namespace troupe
