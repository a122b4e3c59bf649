#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "actors/tuner/metrics/metric_reader.hpp"

namespace troupe {

/// Many scripts save their best model under a fixed name, and load it again for their score. Trials
/// that do so at the same time in one folder score each other's models. This notices that from the
/// times of the files. It lives as long as a process of a trial does.
class SharedFolderWatch {
public:
  SharedFolderWatch(const pb::StartAssignment& assignment, Path folder, const Placeholders& values);
  SharedFolderWatch(const SharedFolderWatch&) = delete;
  SharedFolderWatch& operator=(const SharedFolderWatch&) = delete;
  ~SharedFolderWatch();

  /// At the trial's end: why its value cannot be trusted, if it cannot.
  [[nodiscard]] std::optional<std::string> refusal() const;

private:
  void meet(const SharedFolderWatch& other);
  [[nodiscard]] bool passes_over(const Path& folder) const;
  /// The files that look like models and were written since the trial began, relative to the
  /// folder, each with whether it has been read since.
  [[nodiscard]] std::map<std::string, bool> saved_models() const;

  const pb::StartAssignment& assignment_;
  Path folder_;
  std::vector<Path> private_folders_;
  /// By the clock that stamps files.
  std::chrono::nanoseconds began_;
  /// The words in the trial's values, such as "adam".
  std::set<std::string> words_;

  // Other trials' threads write these two, under the lock of the list of watches.
  bool overlapped_ = false;
  /// The words that only one of this trial and an overlapping one has.
  std::set<std::string> telling_words_;
};

}  // namespace troupe
