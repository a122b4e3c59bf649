#pragma once

#include <optional>
#include <set>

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
  /// Why there is no point in going on, if trials share a model, the metric cannot be read, or the
  /// first trials all fail.
  [[nodiscard]] std::string hopelessness() const;
  void conclude(pb::TunerAdvice& advice) const;

  pb::RunSpec spec_;
  std::unique_ptr<Proposer> proposer_;
  std::optional<CurveJudge> judge_;

  /// Only the outcome of each, as it ended.
  std::vector<pb::Trial> trials_;
  /// Packed, and as the proposer sees them: with each stop exactly where it was due.
  std::vector<pb::Trial> as_due_;
  /// Those whose metric cannot be read.
  std::set<std::uint64_t> unreadable_;
  std::size_t unfinished_ = 0;
  bool used_up_ = false;
};

}  // namespace troupe
