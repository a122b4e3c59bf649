#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include "apps/reports/console.hpp"
#include "messages/wire.pb.h"
#include "troupe/time.hpp"

namespace troupe {

/// A bar on a terminal; elsewhere plain lines, which grow rarer as the run goes on.
class ProgressDisplay {
public:
  ProgressDisplay(Console& console, const pb::Train& train)
      : console_(console),
        generations_(train.generations()),
        steps_(train.stop().steps()),
        population_(train.population()) {}

  void show(const pb::Progress& progress, Instant now);

private:
  struct Sample {
    Instant time;
    std::uint64_t generations;
  };

  void add_sample(const pb::Progress& progress, Instant now);
  /// How much of the run is done, from 0 to 1, by the budget that is nearer its end.
  [[nodiscard]] double share(const pb::TrainTotals& totals) const;
  [[nodiscard]] std::string figures(const pb::Progress& progress) const;

  Console& console_;
  std::uint64_t generations_;
  /// 0 if the run has no budget of steps.
  std::uint64_t steps_;
  std::uint32_t population_;
  /// When the count of generations changed, over the last few seconds.
  std::deque<Sample> samples_;
  std::size_t lines_ = 0;
  Sample last_line_ = {};
};

}  // namespace troupe
