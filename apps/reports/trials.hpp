#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "actors/experiment/trial_rows.hpp"

namespace troupe {

/// A reader's copy of one run's trials. It is empty for a run without `tune`.
class Trials {
public:
  /// Reads the rows that have changed since the last call, and returns whether any had. `on_end`
  /// gets each trial of a search that it finds to have ended.
  Result<bool> update(const pb::Run& run, const TrialPages& pages,
                      const std::function<void(const pb::Trial&)>& on_end = nullptr);

  /// Of a search, in order. They are packed, and one stands for all the repeats of a point.
  [[nodiscard]] const std::vector<pb::Trial>& searched() const {
    return merged_.empty() ? searched_ : merged_;
  }
  /// Of a sweep: a Run.Status for each trial, and the rows of the first few that failed.
  [[nodiscard]] const std::string& statuses() const { return statuses_; }
  [[nodiscard]] const std::map<std::uint64_t, pb::TrialRecord>& failures() const {
    return failures_;
  }

  /// The figures that a sweep's trials have recorded.
  [[nodiscard]] const auto& recorded() const { return recorded_; }

private:
  void take_swept(pb::TrialRecord& row);
  void mark_unfinished(const pb::Run& run);

  pb::ListTrials request_;
  std::vector<pb::Trial> searched_;
  std::vector<pb::Trial> merged_;
  std::map<std::uint64_t, google::protobuf::Map<std::string, double>> recorded_;
  std::string statuses_;
  std::map<std::uint64_t, pb::TrialRecord> failures_;
};

}  // namespace troupe
