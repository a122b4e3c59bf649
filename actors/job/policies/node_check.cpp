#include "actors/job/policies/node_check.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/job/diagnosis.hpp"

namespace troupe {
namespace {

using Record = pb::AttemptRecord;

constexpr double never = std::numeric_limits<double>::infinity();
/// Fewer form a single world, in which nobody can be told apart.
constexpr std::size_t least_for_two_rounds = 4;

}  // namespace

std::vector<NodeCheck::Names> NodeCheck::pair_up(const Names& nodes) {
  if (nodes.size() != first_round_.size() || !std::ranges::all_of(nodes, [this](const auto& node) {
        return first_round_.contains(node);
      })) {
    first_round_.clear();
  }
  Names order = nodes;
  if (!first_round_.empty()) {
    Names ranked = nodes;
    std::ranges::stable_sort(ranked, {},
                             [this](const auto& node) { return first_round_.at(node).seconds; });
    for (std::size_t i = 0; i < order.size(); ++i) {
      order[i] = ranked[i % 2 == 0 ? i / 2 : ranked.size() - 1 - i / 2];
    }
  }
  std::vector<Names> worlds(std::max<std::size_t>(1, order.size() / 2));
  for (std::size_t i = 0; i < order.size(); ++i) {
    worlds[std::min(i / 2, worlds.size() - 1)].push_back(order[i]);
  }
  return worlds;
}

NodeCheck::Showings NodeCheck::showings_in(const Attempt& attempt, const pb::Job& job) {
  pb::Job limits = job;
  limits.set_time_limit(job.node_check().timeout());
  Showings showings;
  for (const auto& [node, assignment] : attempt.assignments()) {
    Showing& showing = showings[assignment.allocations(0).node()];
    // Its own timing leaves the start of the interpreter out.
    for (const pb::RankState& rank : assignment.ranks()) {
      if (rank.metrics().contains("seconds")) {
        showing.seconds = std::max(showing.seconds, rank.metrics().at("seconds"));
      }
    }
    const bool timed = showing.seconds > 0;
    for (const pb::Exit& exit : assignment.exits()) {
      showing.seconds = timed ? showing.seconds : std::max(showing.seconds, exit.seconds());
      if (!succeeded(exit) && showing.trouble.empty()) {
        showing.trouble = exit.cause() == pb::Exit::STOPPED || exit.lost_a_peer()
                              ? "lost its partner"
                              : describe_exit(exit, limits);
      }
    }
    if (!showing.trouble.empty()) {
      showing.seconds = never;
    }
  }
  return showings;
}

double NodeCheck::slow_limit(const Showings& showings) {
  std::vector<double> times;
  for (const auto& [node, showing] : showings) {
    if (showing.seconds != never) {
      times.push_back(showing.seconds);
    }
  }
  std::ranges::sort(times);
  // The lower median, since a slow node's partner may be half of the rest.
  return times.empty() ? never : 2 * times[(times.size() - 1) / 2];
}

Record NodeCheck::judge(const Attempt& attempt, const pb::Job& job, pb::JobContext& context) {
  Showings best = showings_in(attempt, job);
  const Showings first = std::exchange(first_round_, {});
  for (const auto& [node, earlier] : first) {
    best[node] = earlier.seconds < best[node].seconds ? earlier : best[node];
  }
  const double limit = slow_limit(best);
  const auto bad = [&](const auto& entry) {
    return entry.second.seconds == never || entry.second.seconds > limit;
  };
  Record record;
  record.set_reason(Record::NODE_CHECK);
  if (first.empty() && best.size() >= least_for_two_rounds && std::ranges::any_of(best, bad)) {
    first_round_ = best;
    record.set_action(Record::CHECK_AGAIN);
    record.set_text("the node check found trouble, and goes on in other pairs");
    return record;
  }
  // In a single world, those that have passed before are above suspicion.
  const auto veteran = [&](const auto& entry) {
    return std::ranges::count(context.checked(), entry.first) > 0;
  };
  const bool has_veterans = first.empty() && std::erase_if(best, veteran) > 0;
  std::vector<std::string> findings;
  for (const auto& [node, showing] : best) {
    const bool failed = showing.seconds == never;
    const bool slow = !failed && showing.seconds > limit && !first.empty();
    const std::string finding =
        failed ? "failed the node check: it " + showing.trouble
               : fmt::format("took {} over the node check, against a median of {}",
                             format_seconds(showing.seconds), format_seconds(limit / 2));
    if (failed || slow) {
      findings.push_back(fmt::format("node {} {}", node, finding));
    }
    if (failed || (slow && job.node_check().exclude_slow())) {
      (*context.mutable_quarantined())[node] = "it " + finding;
      context.add_faulty(node);
      record.set_action(Record::REPLACE_NODE);
    } else if (std::ranges::count(context.checked(), node) == 0) {
      context.add_checked(node);
    }
  }
  const auto failures = static_cast<std::size_t>(
      std::ranges::count_if(best, [](const auto& entry) { return entry.second.seconds == never; }));
  if (!has_veterans && (failures == best.size() || (failures > 0 && first.empty()))) {
    record.set_action(Record::ABORT);
    record.set_exit_code(1);
  } else if (record.action() == Record::NONE) {
    record.set_action(Record::REGROUP);
  }
  record.set_text(findings.empty() ? count_of(best.size(), "node") + " passed the node check"
                                   : fmt::format("{}", fmt::join(findings, "\n")));
  return record;
}

}  // namespace troupe
