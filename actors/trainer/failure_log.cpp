#include "actors/trainer/failure_log.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

constexpr std::size_t max_explanations = 10;
/// Sixteen pairs: an objective that fails on half of its seeds starts so badly once in 65,536 runs.
constexpr std::size_t shortest_hopeless_streak = 32;

/// Two exceptions are alike if they have one type and were raised at one place; other failures, if
/// their causes agree up to the first value that they cite.
std::string likeness(const pb::Failure& failure) {
  const std::string& detail = failure.detail();
  const std::size_t frame = detail.rfind("File \"");
  return failure.cause().substr(0, failure.cause().find(':')) +
         (frame == std::string::npos ? "" : detail.substr(frame, detail.find('\n', frame) - frame));
}

}  // namespace

void FailureLog::count(const Dispatcher::News& news) {
  for (const Dispatcher::FailedTry& failed_try : news.failed_tries) {
    // A crash or a timeout is slow to wait for, so fewer of them suffice.
    streak_ += failed_try.failure.lost() ? 2 : 1;
    last_cause_ = failed_try.failure.cause();
  }
  if (news.rewarded) {
    ever_rewarded_ = true;
    streak_ = 0;
  }
}

std::vector<std::string> FailureLog::explain(const Dispatcher::News& news) {
  std::vector<std::string> explanations;
  for (const Dispatcher::FailedTry& failed_try : news.failed_tries) {
    last_cause_ = failed_try.failure.cause();
    if (auto explanation = explain(failed_try)) {
      explanations.push_back(std::move(*explanation));
    }
  }
  return explanations;
}

std::optional<std::string> FailureLog::explain(const Dispatcher::FailedTry& failed_try) {
  const pb::Failure& failure = failed_try.failure;
  if (explained_.size() >= max_explanations || !explained_.insert(likeness(failure)).second) {
    return std::nullopt;
  }
  std::string text = fmt::format("an evaluation{}{} {}:", failure.item().empty() ? "" : " on ",
                                 failure.item(), failure.lost() ? "was lost" : "failed");
  // A traceback ends with its cause.
  if (failure.detail().find(failure.cause()) == std::string::npos) {
    text += ' ' + failure.cause();
  }
  if (!failure.detail().empty()) {
    text += '\n' + failure.detail();
  }
  return fmt::format("{}\n  ({}more like it are only counted)", text,
                     failure.lost() ? "it is tried alone, and fails on its third loss; " : "");
}

bool FailureLog::hopeless() const {
  return streak_ >= std::max(shortest_hopeless_streak, ever_rewarded_ ? 3 * population_ : 0);
}

std::string FailureLog::verdict() const {
  return fmt::format(
      "{}: {}", ever_rewarded_ ? "the objective now fails every time" : "every evaluation failed",
      last_cause_);
}

std::string FailureLog::lack_of_score(std::size_t failed, std::size_t all) const {
  return failed == all ? verdict()
                       : fmt::format("there is no score, as {} of {} failed: {}", failed,
                                     count_of(all, "evaluation"), last_cause_);
}

}  // namespace troupe
