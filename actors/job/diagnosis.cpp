#include "actors/job/diagnosis.hpp"

#include <algorithm>
#include <limits>

#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/job/job_plan.hpp"
#include "actors/process/exit_status.hpp"

namespace troupe {
namespace {

using Record = pb::AttemptRecord;

/// A killed process's peers can raise their errors before its own end is known.
constexpr double seconds_to_die = 0.2;

struct Suspect {
  const pb::Exit* exit;
  const pb::AssignmentState* assignment;
};

int code_of(const pb::Exit& exit) { return exit.signal() != 0 ? 128 + exit.signal() : exit.code(); }

bool failed(const pb::Exit& exit) {
  return !succeeded(exit) && exit.cause() != pb::Exit::STOPPED &&
         exit.cause() != pb::Exit::NODE_LEFT && exit.cause() != pb::Exit::LEASE_RAN_OUT;
}

std::uint64_t step_of(const Suspect& suspect) {
  const auto& ranks = suspect.assignment->ranks();
  const auto rank = std::ranges::find(ranks, suspect.exit->rank(), &pb::RankState::rank);
  return rank != ranks.end() && rank->has_step() ? rank->step()
                                                 : std::numeric_limits<std::uint64_t>::max();
}

/// The lowest is the most likely cause of the others. A rank that was stopped while it was still
/// exiting from an exception counts too.
auto blame(const Suspect& suspect) {
  const pb::Exit& exit = *suspect.exit;
  const bool hung = exit.cause() == pb::Exit::HUNG;
  const double at = exit.at() - (exit.signal() != 0 && !exit.raised() ? seconds_to_die : 0);
  return std::tuple(!hung, !exit.frozen(), hung ? step_of(suspect) : 0, exit.lost_a_peer(),
                    hung ? 0 : at, exit.rank());
}

Record::Reason classify(const pb::Exit& exit) {
  const int code = code_of(exit);
  if (exit.cause() == pb::Exit::HUNG || exit.cause() == pb::Exit::TIMED_OUT) {
    return exit.cause() == pb::Exit::HUNG ? Record::HUNG : Record::TIME_LIMIT;
  }
  if (exit.cause() == pb::Exit::OUT_OF_MEMORY || code == 247) {
    return Record::MEMORY;
  }
  if (exit.node_error() || code == 201 || code == 202 || code == 14) {
    return Record::HARDWARE;
  }
  if (exit.cause() == pb::Exit::STOPPED || code == 1 || code == 134) {
    return Record::FATAL;
  }
  return code == 137 || code == 143 ? Record::KILLED : Record::OTHER;
}

std::string what_happened(const pb::Exit& exit, const pb::Job& job) {
  switch (exit.cause()) {
    case pb::Exit::NOT_STAGED:
    case pb::Exit::NOT_STARTED:
    case pb::Exit::CANNOT_START:
      return "could not start: " + exit.detail();
    case pb::Exit::OUTPUT_LOST:
      return "could not send its output back: " + exit.detail();
    case pb::Exit::OUT_OF_MEMORY:
      return fmt::format("ran out of memory, and was killed at its limit of {}",
                         format_bytes(groups_of(job).at(exit.group()).resources().memory()));
    case pb::Exit::TIMED_OUT:
      return fmt::format("was stopped at its time limit of {}", format_seconds(job.time_limit()));
    case pb::Exit::HUNG:
      return exit.frozen() ? "was frozen" : "hung";
    case pb::Exit::STOPPED:
      return "raised an exception";
    default:
      return ExitStatus{exit.code(), exit.signal()}.describe();
  }
}

bool finished(const pb::AssignmentState& assignment) {
  return assignment.working() == 0 &&
         std::ranges::all_of(assignment.exits(), [](const pb::Exit& exit) {
           return succeeded(exit) || (exit.auxiliary() && !failed(exit));
         });
}

}  // namespace

std::string describe_exit(const pb::Exit& exit, const pb::Job& job) {
  const bool ran = !exit.program().empty() && exit.cause() != pb::Exit::OUTPUT_LOST;
  return what_happened(exit, job) + (ran && !exit.detail().empty() ? '\n' + exit.detail() : "");
}

pb::AttemptRecord diagnose(const Attempt& attempt, const pb::Job& job) {
  Record record;
  if (attempt.whole() && std::ranges::all_of(attempt.assignments(), [](const auto& assignment) {
        return finished(assignment.second);
      })) {
    return record;
  }
  std::vector<Suspect> suspects;
  for (const auto& [node, assignment] : attempt.assignments()) {
    for (const pb::Exit& exit : assignment.exits()) {
      if (failed(exit) || (exit.cause() == pb::Exit::STOPPED && exit.raised())) {
        suspects.push_back({&exit, &assignment});
      }
    }
  }
  if (attempt.cut() ||
      std::ranges::none_of(suspects, [](const Suspect& one) { return failed(*one.exit); })) {
    const auto cut = attempt.cut().value_or(Attempt::Cut{Record::STOPPED, "it was stopped"});
    record.set_reason(cut.reason);
    record.set_text(cut.text);
    return record;
  }
  const auto [exit, assignment] = std::ranges::min(suspects, {}, blame);
  const std::string group = groups_of(job).at(exit->group()).name();
  const bool alone = group.empty() && attempt.id().parts() == 1 && assignment->ranks_size() <= 1;
  record.set_reason(classify(*exit));
  if (exit->cause() == pb::Exit::CANNOT_START) {
    record.set_action(Record::ABORT);
  }
  record.set_ended(exit->at());
  record.set_rank(exit->rank());
  record.set_node(assignment->allocations(0).node());
  record.set_exit_code(code_of(*exit) == 0 || exit->cause() == pb::Exit::STOPPED ? 1
                                                                                 : code_of(*exit));
  const auto silence = attempt.hung_after();
  record.set_text(fmt::format(
      "{}{}{}{} on node {} {}",
      silence ? fmt::format("there was no progress for {}: ", format_seconds(*silence)) : "",
      alone ? "the command" : fmt::format("rank {}", exit->rank()), group.empty() ? "" : " of ",
      group, record.node(), describe_exit(*exit, job)));
  return record;
}

}  // namespace troupe
