#include "tests/simulation/referee.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <numeric>

#include "actors/experiment/run_record.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/job/job_plan.hpp"
#include "actors/store/files/folder.hpp"
#include "tests/support/plain_search.hpp"

namespace troupe::simulation {
namespace {

constexpr std::string_view nothing_lost = "nothing acknowledged is lost";
constexpr std::string_view each_stage_once = "each trial is trained to each rung once";
constexpr std::string_view one_winner = "each search has one winner";

std::string name_of(const pb::AssignmentId& id) {
  return fmt::format("attempt {} of {} trial {}", id.attempt(), id.run(), JobId::of(id).name());
}

std::string values_of(const pb::Trial& trial) { return trial.point().ShortDebugString(); }

}  // namespace

double true_loss(const pb::Point& point) {
  const double x = point.values().empty() ? 0 : std::stod(point.values(0).json());
  return (x - 0.3) * (x - 0.3);
}

void Referee::broken(std::string_view promise, std::string_view how) {
  if (verdict_.empty()) {
    verdict_ = fmt::format("broken: {}: {}", promise, how);
  }
}

void Referee::note_order(const pb::StartAssignment& plan) {
  trials_[{plan.id().run(), JobId::of(plan.id())}].ordered |= !plan.has_service();
  check_devices(plan, false);
}

Referee::Process& Referee::begin(const pb::StartAssignment& plan,
                                 std::function<bool()> node_lapsed) {
  const pb::AssignmentId& id = plan.id();
  spdlog::info("  {} begins on {}", name_of(id), plan.allocations(0).node());
  check_devices(plan, true);
  Process& process = processes_.emplace_back(Process{plan, std::move(node_lapsed)});
  Trial& trial = trials_[{id.run(), JobId::of(id)}];
  // An elastic job regroups without waiting for a lost node, whose ranks can publish nothing.
  const bool elastic = can_grow(plan.job());
  for (const Process* other : trial.processes) {
    const bool peer =
        other->plan.id().token() == id.token() && other->plan.node_rank() != plan.node_rank();
    if (other->running && !peer && !elastic) {
      broken("no job runs twice at once",
             fmt::format("{} began beside attempt {}", name_of(id), other->plan.id().attempt()));
    }
    if (values_of(other->plan.trial()) != values_of(plan.trial())) {
      broken(one_winner, name_of(id) + " has other values than an earlier one");
    }
  }
  auto success = last_success(trial);
  if (plan.trial().budget() > 0 && !id.best()) {
    check_stage(plan, trial);
    std::erase_if(success, [&](const Process* one) {
      return one->plan.trial().budget() < plan.trial().budget();
    });
  }
  const auto lapsed = [](const Process* one) { return one->node_lapsed(); };
  if (!elastic &&
      (trial.stored_as_done || (!success.empty() && std::ranges::none_of(success, lapsed)))) {
    broken(nothing_lost, name_of(id) + " began, although an earlier one had succeeded");
  }
  trial.processes.push_back(&process);
  return process;
}

void Referee::check_stage(const pb::StartAssignment& plan, const Trial& trial) {
  const pb::Trial& stage = plan.trial();
  if (stage.budget() <= trial.trained) {
    broken(each_stage_once,
           fmt::format("{} trains to {} again", name_of(plan.id()), stage.budget()));
  }
  if (!stage.has_origin()) {
    return;
  }
  ++recoveries[stage.origin().trial() == stage.id() ? "a trial trains on from its own output"
                                                    : "a copy of a trial trains on"];
  // It must go on from a process that really trained to where it begins.
  const double begins =
      stage.stages().empty() ? stage.parent_budget() : stage.stages().rbegin()->budget();
  if (std::ranges::none_of(trials_[{plan.id().run(), {.trial = stage.origin().trial()}}].processes,
                           [&](const Process* one) {
                             return one->succeeded &&
                                    one->plan.id().attempt() == stage.origin().attempt() &&
                                    one->plan.trial().budget() == begins;
                           })) {
    broken(each_stage_once,
           name_of(plan.id()) + " starts from an output that no attempt has finished");
  }
}

void Referee::end(Process& process, const pb::Exit& exit) {
  process.running = false;
  process.succeeded = succeeded(exit);
  process.crashed = exit.cause() == pb::Exit::ENDED && !process.succeeded;
  spdlog::info("  {} ends on {}: {}, signal {}", name_of(process.plan.id()),
               process.plan.allocations(0).node(), pb::Exit::Cause_Name(exit.cause()),
               exit.signal());
}

void Referee::check_devices(const pb::StartAssignment& plan, bool begins) {
  const pb::Allocation& here = plan.allocations(0);
  for (const Process& other : processes_) {
    const pb::Allocation& there = other.plan.allocations(0);
    // An elastic assignment's devices are leased again as its link breaks. Its node keeps the two
    // apart.
    if (other.running && (begins || !can_grow(other.plan.job())) && there.node() == here.node() &&
        std::ranges::find_first_of(here.devices(), there.devices(), {}, &pb::Device::id,
                                   &pb::Device::id) != here.devices().end()) {
      broken("no device is allocated twice",
             fmt::format("{} and {} share one on {}", name_of(plan.id()), name_of(other.plan.id()),
                         here.node()));
    }
  }
}

std::vector<const Referee::Process*> Referee::last_success(const Trial& trial) {
  std::map<std::uint64_t, std::vector<const Process*>> by_token;
  std::vector<const Process*> latest;
  for (const Process* process : trial.processes) {
    auto& peers = by_token[process->plan.id().token()];
    if (process->succeeded) {
      peers.push_back(process);
      latest = peers.size() == process->plan.id().parts() ? peers : latest;
    }
  }
  return latest;
}

void Referee::note_stored(const pb::SaveTrials& changes) {
  for (const auto& [run, changed] : changes.runs()) {
    for (const pb::TrialRecord& trial : changed.records()) {
      trials_[{run, {.trial = trial.index()}}].stored_as_done |=
          trial.status() == pb::Run::SUCCEEDED;
      Trial& known = trials_[{run, {.trial = trial.index()}}];
      known.stored = trial;
      for (const pb::Stage& stage : trial.trial().stages()) {
        known.trained = std::max(known.trained, stage.budget());
      }
      if (known.ordered &&
          std::cmp_greater(trial.restarts(),
                           std::ranges::count(known.processes, true, &Process::crashed))) {
        broken("Troupe's own failure is never the user's",
               fmt::format("trial {} of {} has spent a restart, as {}", trial.index(), run,
                           trial.error()));
      }
    }
    trials_[{run, best_job}].stored_as_done |= changed.best().status() == pb::Run::SUCCEEDED;
  }
}

void Referee::note_saved(const pb::AssignmentId& id, int step) {
  trials_[{id.run(), JobId::of(id)}].saved_step = step;
}

void Referee::check_restored(const pb::AssignmentId& id, const std::vector<int>& steps) {
  const auto [least, most] = std::ranges::minmax(steps);
  recoveries["a job goes on from the copy of its checkpoint_dir"] += least > 0 ? 1 : 0;
  if (least != most) {
    broken("a checkpoint is whole",
           fmt::format("{} finds steps {} and {}", name_of(id), least, most));
  } else if (least < trials_[{id.run(), JobId::of(id)}].saved_step) {
    broken(nothing_lost, name_of(id) + " finds an older checkpoint than was stored");
  }
}

void Referee::check_result(const pb::Run& run) {
  const std::uint64_t count = std::reduce(run.job().counts().begin(), run.job().counts().end());
  if (count != run.spec().trial_count()) {
    broken(nothing_lost, fmt::format("{} ended with {} of its {} trials", run.id(), count,
                                     run.spec().trial_count()));
  }
  if (run.spec().experiment().tune().has_budget()) {
    check_stages(run);
    check_trial(run, best_job);
  } else if (is_search(run.spec())) {
    check_search(run);
    check_trial(run, best_job);
  }
  for (std::uint64_t index = 0; index < count; ++index) {
    if (trials_[{run.id(), {.trial = index}}].stored.status() != pb::Run::STOPPED) {
      check_trial(run, {.trial = index});
    }
  }
}

void Referee::check_trial(const pb::Run& run, JobId job) {
  const auto success = last_success(trials_[{run.id(), job}]);
  if (success.empty()) {
    broken(nothing_lost, fmt::format("trial {} of {} never ran to its end", job.name(), run.id()));
  }
  for (const Process* process : success) {
    const pb::StartAssignment& plan = process->plan;
    const Path log =
        Path(run.folder()) / log_path({job, plan.id().attempt(), plan.processes(0).rank()});
    if (const std::string kept = read_file(log, 4096).value_or(""); kept != process->printed) {
      broken(nothing_lost, fmt::format("the log of {} has\n{}in place of\n{}", name_of(plan.id()),
                                       kept, process->printed));
    }
  }
}

/// Compares the search with one that nothing has disturbed, and that has run one trial at a time.
void Referee::check_stages(const pb::Run& run) {
  const pb::Budget& budget = run.spec().experiment().tune().budget();
  const pb::Trial& winner = run.job().best().trial();
  const testing::PlainSearch plain = testing::search_plainly(
      run.spec(), [](const pb::Trial& trial) { return std::vector{true_loss(trial.point())}; });
  // Halving promotes by the results so far, but the best point is the best at every rung.
  if (values_of(winner) != values_of(plain.winner) || winner.id() != plain.winner.id()) {
    broken(one_winner, fmt::format("{} has trial {}, and not trial {}", run.id(), winner.id(),
                                   plain.winner.id()));
  }
  for (const pb::Trial& expected : plain.trials) {
    const pb::Trial& trial = trials_[{run.id(), {.trial = expected.id()}}].stored.trial();
    double rung = budget.has_step() ? trial.parent_budget() + budget.step() : 1;
    for (const pb::Stage& stage : trial.stages()) {
      if (stage.budget() !=
          std::exchange(rung, budget.has_step() ? rung + budget.step() : 2 * rung)) {
        broken(each_stage_once, fmt::format("trial {} of {} has a stage to {}", trial.id(),
                                            run.id(), stage.budget()));
      }
    }
    if (values_of(trial) != values_of(expected) || trial.stages().empty() ||
        (budget.has_step() && std::pair(trial.parent(), trial.budget()) !=
                                  std::pair(expected.parent(), expected.budget()))) {
      broken(one_winner,
             fmt::format("trial {} of {} differs from the undisturbed one", trial.id(), run.id()));
    }
  }
}

void Referee::check_search(const pb::Run& run) {
  const pb::Trial& winner = run.job().best().trial();
  for (std::uint64_t index = 0; index < run.spec().trial_count(); ++index) {
    const pb::Trial& trial = trials_[{run.id(), {.trial = index}}].stored.trial();
    if (trial.status() != pb::Run::SUCCEEDED) {
      continue;
    }
    if (trial.values_size() != 1 || trial.values(0) != true_loss(trial.point())) {
      broken(one_winner, fmt::format("trial {} of {} has a false value", trial.id(), run.id()));
    } else if (trial.values(0) < true_loss(winner.point())) {
      broken(one_winner, fmt::format("trial {} of {} is better than it", trial.id(), run.id()));
    }
  }
  for (const Process* process : trials_[{run.id(), best_job}].processes) {
    if (values_of(process->plan.trial()) != values_of(winner)) {
      broken(one_winner, name_of(process->plan.id()) + " ran other values");
    }
  }
}

}  // namespace troupe::simulation
