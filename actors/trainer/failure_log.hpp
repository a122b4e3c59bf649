#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "actors/client/dispatcher.hpp"

namespace troupe {

/// Decides which failed evaluations to explain, and when an objective is not worth going on with.
class FailureLog {
public:
  /// `ever_rewarded` covers the run before it was resumed.
  FailureLog(std::size_t population, bool ever_rewarded)
      : population_(population), ever_rewarded_(ever_rewarded) {}

  /// Returns an explanation for each cause not seen before.
  std::vector<std::string> explain(const Dispatcher::News& news);

  void count(const Dispatcher::News& news);
  void note_cause(const std::string& cause) { last_cause_ = cause; }
  [[nodiscard]] bool ever_rewarded() const { return ever_rewarded_; }
  /// Whether so many attempts in a row have failed that the next is sure to.
  [[nodiscard]] bool hopeless() const;
  /// The error for a run that ends on its objective's failures.
  [[nodiscard]] std::string verdict() const;
  /// The error for a run that has no score, although some evaluations succeeded.
  [[nodiscard]] std::string lack_of_score(std::size_t failed, std::size_t all) const;

private:
  std::optional<std::string> explain(const Dispatcher::FailedTry& failed_try);

  std::size_t population_;
  bool ever_rewarded_;
  std::size_t streak_ = 0;
  std::string last_cause_;
  std::set<std::string> explained_;
};

}  // namespace troupe
