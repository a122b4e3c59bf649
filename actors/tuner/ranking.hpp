#pragma once

// Which trials are better than which, and why.

#include <span>
#include <string>
#include <vector>

#include "actors/tuner/searchers/fronts.hpp"
#include "messages/state.pb.h"

namespace troupe {

/// Lower is better, whatever the metric's goal.
double loss_of(const pb::Metric& metric, double value);

/// One for each metric. A trial that was stopped early may lack the later ones, which are infinite.
Losses losses_of(const pb::Tune& tune, const google::protobuf::RepeatedField<double>& values);

/// Whether it failed because trials have loaded each other's model, so that no value can be
/// trusted.
bool spoils_the_search(const pb::Trial& trial);

/// The trials that succeeded, best first by the first metric, then by the next. With `take: best`
/// those that were stopped early count too, since training on could only have improved their value.
/// They also count if none has succeeded. With a budget, those that have trained further come
/// first. Trials outside the space never count. Empty if any trial `spoils_the_search`.
std::vector<const pb::Trial*> rank_trials(const pb::Tune& tune, std::span<const pb::Trial> trials);

/// Those that cannot win as they were stopped early, but whose first metric was then better than
/// the winner's. Best first.
std::vector<const pb::Trial*> stopped_above_winner(const pb::Tune& tune,
                                                   std::span<const pb::Trial> trials);

/// The ranked trials that no other beats in one metric without being worse in another.
std::vector<const pb::Trial*> pareto_front(const pb::Tune& tune, std::span<const pb::Trial> trials);

/// For choosing the next trial: each one's loss in this metric, or NaN.
std::vector<double> losses_for_search(int metric, const pb::Tune& tune,
                                      std::span<const pb::Trial> trials);
/// One number for each trial, from its losses in several metrics.
std::vector<double> combined_losses(std::span<const std::vector<double>> by_metric,
                                    std::uint64_t seed);

/// How much of the differences in the first metric each name accounts for, greatest first. The
/// shares add up to 1. Empty if too few trials have values.
std::vector<std::pair<std::string, double>> importance(std::span<const pb::Trial> trials);

}  // namespace troupe
