#include "apps/cli/search_display.hpp"

#include <fmt/core.h>

#include "actors/experiment/sweep.hpp"
#include "apps/reports/search_report.hpp"

namespace troupe {
namespace {

constexpr std::size_t live_rows = 6;
/// After this many, only the counts are told, and seldom.
constexpr std::size_t most_lines = 300;
constexpr Duration count_interval = 10s;

}  // namespace

void SearchDisplay::show(const pb::Run& run, const pb::Progress& progress) {
  const bool table = console_.columns() && !lines_only_;
  const std::string prefix = lines_only_ ? "troupe: " : "";
  for (const pb::Trial& trial : progress.job().trials()) {
    if (is_finished(trial) && told_.insert(trial.id()).second &&
        (!table || trial.status() == pb::Run::FAILED) && ++lines_ <= most_lines) {
      console_.say(prefix + trial_line(run, trial));
    }
  }
  if (run.job().has_best()) {
    console_.set_status("");
    if (!std::exchange(told_best_, true)) {
      const pb::Trial& winner = run.job().best().trial();
      console_.say(fmt::format("{}running the best, trial {}: {}", prefix, winner.id(),
                               params_as_text(winner.point())));
    }
  } else if (table) {
    console_.set_status(search_table(run, live_rows, true) + search_counts(run));
  } else if (lines_ > most_lines && Clock::now() - last_count_ > count_interval) {
    last_count_ = Clock::now();
    console_.say(prefix + search_counts(run));
  }
}

}  // namespace troupe
