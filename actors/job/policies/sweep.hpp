#pragma once

#include "actors/job/policies/batch.hpp"

namespace troupe {

/// Runs every point of a grid or a list. A trial's values follow from its number, so one that has
/// not failed costs a byte of memory.
class SweepPolicy final : public BatchPolicy {
public:
  /// Takes the records out of `opened`.
  SweepPolicy(JobRun& run, pb::OpenedRun& opened);

  void close(const Attempt& attempt) override;
  void describe(pb::Progress& progress) override;
  void conclude(pb::Run& run) const override;

private:
  /// Null if none has failed.
  [[nodiscard]] const pb::TrialRecord* first_failure() const;
};

}  // namespace troupe
