#pragma once

#include "actors/experiment/submission/submission.hpp"

namespace troupe {

/// Builds each part of the `train` section once, and adds what they need to the submission. An
/// error's key is a path in the experiment.
Result<> complete_training(Submission& submission, const Registry& registry,
                           const std::optional<ScoringOptions>& scoring);

/// Points an error from a part's params, or about the part as a whole, at `key` in the experiment.
template <class T>
Result<T> at(const std::string& key, Result<T> result) {
  if (!result) {
    result.error().key = result.error().key.empty() ? key : key + ".params." + result.error().key;
  }
  return result;
}

/// Notes a file that decides the run's result, once.
void add_digest(pb::RunSpec& spec, const std::string& path, const std::string& digest);

}  // namespace troupe
