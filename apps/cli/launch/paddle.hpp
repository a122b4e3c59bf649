#pragma once

// PaddlePaddle's tuner files, and its history of trials.

#include <span>

#include "actors/base/yaml.hpp"
#include "apps/cli/process.hpp"

namespace troupe {

class PaddleTuner {
public:
  static Result<PaddleTuner> read(const Path& file);

  /// For the experiment.
  [[nodiscard]] const yaml::Node& tune() const { return tune_; }
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

  /// Rewrites an error about the experiment, so that it names the file's own key.
  [[nodiscard]] Error in_own_terms(Error error) const;

  /// Gives the search the results in the history, if there is one. `for_real` also backs that up.
  Result<> add_history(pb::RunSpec& spec, bool for_real);
  /// Unless no trial has ended since the last time.
  Result<> write_history(const pb::Run& run, std::span<const pb::Trial> trials);

private:
  Result<> take_results(pb::RunSpec& spec, const Path& file);

  Path file_;
  /// It stands in for `max_mem_usage` where the file lacks that.
  bool uses_per_card_memory_ = false;
  yaml::Node tune_;
  std::vector<std::string> warnings_;
  Path history_;
  /// Absent with `resume: false`.
  std::optional<Path> resume_from_;
  /// The file asks to resume, so a history that does not fit is an error rather than a new start.
  bool must_resume_ = false;
  std::size_t rows_written_ = 0;
};

}  // namespace troupe
