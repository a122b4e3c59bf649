#include "apps/cli/progress_display.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"

namespace troupe {
namespace {

constexpr Duration rate_window = 10s;
constexpr std::size_t widest_bar = 30;
constexpr std::size_t narrowest_bar = 8;

}  // namespace

void ProgressDisplay::show(const pb::Progress& progress, Instant now) {
  add_sample(progress, now);
  const std::uint64_t done = progress.totals().generations();
  const std::string text = fmt::format(
      "{}{}{}", done, generations_ == unlimited_generations ? "" : fmt::format("/{}", generations_),
      figures(progress));
  if (const auto columns = console_.columns()) {
    const std::size_t room = std::min(widest_bar, *columns - std::min(*columns, text.size() + 4));
    const auto filled =
        static_cast<std::size_t>(static_cast<double>(room) * share(progress.totals()));
    const std::string bar =
        room < narrowest_bar ? "" : fmt::format("[{:#<{}}{:.<{}}] ", "", filled, "", room - filled);
    console_.set_status((bar + text).substr(0, *columns - 1));
  } else if (samples_.size() > 1 && done != last_line_.generations &&
             (lines_ == 0 || now - last_line_.time >= (lines_ < 10 ? 1s : 10s))) {
    console_.say("generation " + text);
    last_line_ = {now, done};
    ++lines_;
  }
}

void ProgressDisplay::add_sample(const pb::Progress& progress, Instant now) {
  const std::uint64_t done = progress.totals().generations();
  // Time spent waiting for workers says nothing about the rate.
  if (progress.workers() == 0 && samples_.size() == 1 && samples_.front().generations == done) {
    samples_.clear();
  }
  if (!samples_.empty() && done < samples_.back().generations) {
    samples_.clear();
  }
  if (samples_.empty() || done != samples_.back().generations) {
    samples_.push_back({now, done});
  }
  while (samples_.size() > 2 && now - samples_[1].time > rate_window) {
    samples_.pop_front();
  }
}

double ProgressDisplay::share(const pb::TrainTotals& totals) const {
  const auto part = [](std::uint64_t done, std::uint64_t all) {
    return all == 0 ? 0 : std::min(1.0, static_cast<double>(done) / static_cast<double>(all));
  };
  return std::max(part(totals.generations(), generations_), part(totals.steps(), steps_));
}

std::string ProgressDisplay::figures(const pb::Progress& progress) const {
  const pb::TrainTotals& totals = progress.totals();
  std::string text;
  if (totals.steps() > 0) {
    text +=
        fmt::format("  step {}{}", totals.steps(), steps_ == 0 ? "" : fmt::format("/{}", steps_));
  }
  if (totals.has_reward()) {
    text += fmt::format("  reward {:.5g}", totals.reward());
  }
  if (totals.validation().has_reward()) {
    text += fmt::format("  validation {:.5g}", totals.validation().reward());
  }
  if (progress.workers() == 0) {
    return text + "  waiting for workers";
  }
  if (const double seconds = to_seconds(samples_.back().time - samples_.front().time);
      seconds > 0) {
    const double rate =
        static_cast<double>(samples_.back().generations - samples_.front().generations) / seconds;
    const double left = static_cast<double>(totals.generations()) * (1 / share(totals) - 1);
    text += fmt::format("  {} evals/s  {} left", format_rate(rate * population_),
                        format_seconds(std::ceil(left / rate)));
  }
  text += "  " + count_of(progress.workers(), "worker");
  if (totals.failed_evaluations() > 0) {
    text += fmt::format("  {} failed", totals.failed_evaluations());
  }
  return text;
}

}  // namespace troupe
