#pragma once

#include "actors/tuner/early_stop.hpp"
#include "actors/tuner/proposer.hpp"

namespace troupe {

/// Decides all about one search: what to try, what to stop, when it is over, and what won. It keeps
/// nothing that it could not work out again from the trials.
class Study {
public:
  static Result<Study> of(const pb::RunSpec& spec, const Registry& registry);

  pb::TunerAdvice advise(const pb::TunerQuestion& question);

private:
  Study() = default;

  [[nodiscard]] const pb::Tune& tune() const { return spec_.experiment().tune(); }
  /// Returns whether it should be stopped.
  bool take(const pb::Trial& trial);
  /// The point of its curve at which it has fallen too far behind, if it has.
  std::optional<std::size_t> find_stop(const pb::Trial& trial);
  /// Why there is no point in going on, if all of the first trials have failed.
  [[nodiscard]] std::string hopelessness() const;
  void conclude(pb::TunerAdvice& advice) const;

  pb::RunSpec spec_;
  std::unique_ptr<Proposer> proposer_;
  std::unique_ptr<EarlyStop> early_stop_;

  /// As they ended; and as the proposer sees them, with each stop exactly where it was due.
  std::vector<pb::Trial> trials_;
  std::vector<pb::Trial> as_due_;
  std::vector<Curve> curves_;
  std::vector<std::optional<std::size_t>> stops_;
  std::size_t unfinished_ = 0;
  bool used_up_ = false;
};

}  // namespace troupe
