#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "actors/tuner/early_stop.hpp"
#include "messages/state.pb.h"

namespace troupe {

/// Applies an early stop to a search's trials, and sees that it is fair. Trials are compared only
/// where equal steps mean equal training, never on an untrained or unfinished value, and are
/// stopped only while they have training left to do. One that has failed judges nobody.
class CurveJudge {
public:
  CurveJudge(pb::Tune tune, std::unique_ptr<EarlyStop> rule)
      : tune_(std::move(tune)), rule_(std::move(rule)) {}

  void take(const pb::Trial& trial);
  /// The running trials that should be stopped now.
  std::vector<std::uint64_t> find_stops();
  /// The trial's value at the point where it fell too far behind, if it did.
  [[nodiscard]] std::optional<double> value_when_due(std::uint64_t trial) const;
  /// New reasons why some trials cannot be compared.
  std::vector<std::string> take_notes();

private:
  struct Standing {
    /// How many points of its curve have been judged. If it is `due`, it failed at the last of
    /// them.
    std::size_t judged = 0;
    bool due = false;
  };

  /// What is known of a trial that may yet be judged.
  struct Progress {
    pb::Point point;
    bool counted = false;
    double position = 0;
    /// The step at which it will end, or 0.
    double total = 0;
    /// The same for trials that can be expected to train equally long.
    std::string length_key;
  };

  [[nodiscard]] Curve curve_of(const pb::Trial& trial, pb::Reading::Axis axis);
  void judge(std::uint64_t trial, const Progress& progress);
  void reconsider_stops();
  [[nodiscard]] bool trains_beyond(const Progress& progress, double step) const;
  [[nodiscard]] bool counts_are_comparable(const pb::Point& point) const;
  void learn_from_complete(const pb::Trial& trial, const Progress& progress);
  void note(const std::string& reason);

  pb::Tune tune_;
  std::unique_ptr<EarlyStop> rule_;
  std::vector<Curve> curves_;
  std::vector<Standing> best_tracker_;
  std::map<std::uint64_t, Progress> running_;
  /// Numbers for `Curve::group`, by what makes steps comparable.
  std::map<std::string, std::size_t> groups_;
  /// The furthest step that any trial has reached, by `length_key`.
  std::map<std::string, double> furthest_;
  /// Some trial has given several values for one step.
  bool provisional_ = false;

  /// For logs without steps: how many values the complete trials gave, and up to two of the values
  /// that each name of the space had in those.
  std::set<std::uint64_t> value_counts_;
  std::map<std::string, std::set<std::string>> tried_;

  std::set<std::string> noted_;
  std::vector<std::string> notes_;
};

}  // namespace troupe
