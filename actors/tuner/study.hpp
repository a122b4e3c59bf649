#pragma once

#include <optional>
#include <set>

#include <map>
#include "actors/tuner/budget_scheduler.hpp"
#include "actors/tuner/curve_judge.hpp"
#include "actors/tuner/proposer.hpp"

namespace troupe {

/// Decides all about one search: what to try, what to stop, when it is over, and what won. It keeps
/// nothing that it could not work out again from the trials.
class Study {
public:
  static Result<Study> of(const pb::RunSpec& spec, const Registry& registry);

  /// Takes the stored trials that have ended. The first question brings the others.
  void recall(const pb::TrialPage& page);
  pb::TunerAdvice advise(const pb::TunerQuestion& question);

private:
  Study() = default;

  [[nodiscard]] const pb::Tune& tune() const { return spec_.experiment().tune(); }
  void take(const pb::Trial& trial);
  /// As the proposer and the scheduler see them, with one for all the repeats of a point.
  std::span<const pb::Trial> points();
  [[nodiscard]] bool may_start(bool in_time) const;
  BudgetScheduler::Plan plan(bool in_time);
  /// Adds the next point's trials. Returns whether any of them has yet to run.
  bool propose(pb::TunerAdvice& advice);
  void carry_out(const std::vector<BudgetScheduler::Move>& moves, pb::TunerAdvice& advice);
  /// Fills in what follows from its point, its repeat and its budget, and adds it to the advice.
  void issue(pb::Trial trial, pb::TunerAdvice& advice);
  void complete(pb::Trial& trial, bool final) const;
  void find_spent(pb::TunerAdvice& advice);
  /// Why there is no point in going on, if trials share a model, the metric cannot be read, or the
  /// first trials all fail.
  [[nodiscard]] std::string hopelessness() const;
  /// Why a search that has ended has no winner, or "".
  [[nodiscard]] std::string failure(std::span<const pb::Trial> outcomes, const pb::Trial* best,
                                    bool in_time) const;
  void conclude(pb::TunerAdvice& advice, bool in_time) const;

  pb::RunSpec spec_;
  std::unique_ptr<Proposer> proposer_;
  std::optional<CurveJudge> judge_;
  /// These two are for a search with a budget.
  std::unique_ptr<BudgetScheduler> scheduler_;
  Space space_;

  /// Only the outcome of each, as it ended.
  std::vector<pb::Trial> trials_;
  /// Packed, and as the proposer sees them: with each stop exactly where it was due.
  std::vector<pb::Trial> as_due_;
  /// Those whose metric cannot be read.
  std::set<std::uint64_t> unreadable_;
  std::vector<pb::Trial> merged_;
  /// Each stage's origin as its trial and attempt, with whether its copy has been called spent.
  std::map<std::pair<std::uint64_t, std::uint32_t>, bool> origins_;
  std::size_t unfinished_ = 0;
  /// The points that this search has chosen itself, other than as copies.
  std::size_t proposed_ = 0;
  bool used_up_ = false;
};

}  // namespace troupe
