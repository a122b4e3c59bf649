#include "apps/cli/search_display.hpp"

#include <fmt/core.h>

#include "apps/reports/search_report.hpp"

namespace troupe {
namespace {

constexpr std::size_t live_rows = 6;
/// After this many, only the counts are told, and seldom.
constexpr std::size_t most_lines = 300;
constexpr Duration count_interval = 10s;

}  // namespace

void SearchDisplay::tell_end(const pb::Run& run, const pb::Trial& trial) {
  if ((!draws_table() || trial.status() == pb::Run::FAILED) && ++lines_ <= most_lines) {
    say(trial_line(run, trial));
  }
}

void SearchDisplay::show(const pb::Run& run, std::span<const pb::Trial> trials) {
  if (run.job().has_best()) {
    console_.set_status("");
    if (!std::exchange(told_best_, true)) {
      const pb::Trial& winner = run.job().best().trial();
      say(fmt::format("running the best, trial {}: {}", winner.id(),
                      params_as_text(winner.point())));
    }
  } else if (draws_table()) {
    console_.set_status(search_table(run, trials, live_rows, true) + search_counts(run));
  } else if (lines_ > most_lines && Clock::now() - last_count_ > count_interval) {
    last_count_ = Clock::now();
    say(search_counts(run));
  }
}

}  // namespace troupe
