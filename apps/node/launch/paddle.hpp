#pragma once

// PaddlePaddle's tuner files, and its history of trials.

#include "actors/base/yaml.hpp"
#include "apps/node/process.hpp"

namespace troupe {

class PaddleTuner {
public:
  static Result<PaddleTuner> read(const Path& file);

  /// For the experiment.
  [[nodiscard]] const yaml::Node& tune() const { return tune_; }
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

  /// If the file says `resume`, gives the search the history's results. `for_real` also backs that
  /// up.
  Result<> add_history(pb::RunSpec& spec, bool for_real) const;
  /// Unless no trial has ended since the last time.
  Result<> write_history(const pb::Run& run);

private:
  yaml::Node tune_;
  std::vector<std::string> warnings_;
  Path history_;
  std::optional<Path> resume_from_;
  std::size_t rows_written_ = 0;
};

}  // namespace troupe
