#include "actors/node/rank_metrics.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/scalar_rows.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/process/memory_guard.hpp"

namespace troupe {
namespace {

/// For `troupe status`. The run's files get all names.
constexpr std::size_t most_names_shown = 64;
constexpr Duration shortest_news_interval = 2ms;
constexpr Duration shortest_poll_interval = 100ms;
/// On a slow disk, or among many old files, polling waits this many times as long as it takes.
constexpr int rest_per_poll = 20;
constexpr std::size_t most_unspooled = std::size_t{64} << 20;

}  // namespace

void RankMetrics::begin(const Path& folder, const Placeholders& values) {
  if (!assignment_.metrics().empty()) {
    reader_.emplace(assignment_, assignment_.processes(process_).rank(), folder, values);
    if (assignment_.has_trial()) {
      folder_watch_.emplace(assignment_, folder, values);
    }
    oom_kills_before_ = memory_kills_nearby();
    next_poll_ = reader_->follows_files() ? Clock::now() + shortest_poll_interval : Instant::max();
  }
}

void RankMetrics::hear(int stream, std::string_view text) {
  if (reader_ && reader_->hear(stream, text)) {
    tell();
  }
}

void RankMetrics::expect_reports() {
  if (reader_) {
    reader_->expect_reports();
  }
}

void RankMetrics::poll() {
  const Instant began = Clock::now();
  if (!reader_ || began < next_poll_) {
    return;
  }
  if (reader_->poll_files()) {
    tell();
  }
  const Instant now = Clock::now();
  next_poll_ = now + std::max<Duration>(shortest_poll_interval, (now - began) * rest_per_poll);
}

void RankMetrics::tell() {
  if (!reader_) {
    return;
  }
  notes_.change([&, &reader = *reader_](pb::AssignmentState& state) {
    reader.write_to(*state.mutable_ranks(process_));
  });
  if ((assignment_.stops_early() || reader_->has_refusal()) &&
      Clock::now() - told_ > shortest_news_interval) {
    told_ = Clock::now();
    notes_.hurry();
  }
}

void RankMetrics::stop_reading() { end_reading(false, false); }

void RankMetrics::finish(bool by_sigkill) {
  end_reading(true, by_sigkill);
  if (!unspooled_.empty() && !reports_.append(unspooled_)) {
    notes_.warn("some reports are lost, as the node's disk is full");
  }
}

void RankMetrics::end_reading(bool ended_by_itself, bool by_sigkill) {
  if (!reader_) {
    return;
  }
  reader_->finish(ended_by_itself);
  if (const auto refusal = folder_watch_ ? folder_watch_->refusal() : std::nullopt) {
    reader_->refuse_shared_model(*refusal);
  }
  folder_watch_.reset();
  const bool by_the_kernel = by_sigkill && memory_kills_nearby() > oom_kills_before_;
  notes_.change([&, &reader = *reader_](pb::AssignmentState& state) {
    pb::RankState& rank = *state.mutable_ranks(process_);
    reader.write_to(rank);
    rank.set_out_of_memory(rank.out_of_memory() || by_the_kernel);
  });
  reader_.reset();
  next_poll_ = Instant::max();
}

// ---- Reports

void RankMetrics::take_report(const nlohmann::json& report) {
  const auto step = report.contains("step") ? std::optional(report.at("step").get<std::uint64_t>())
                                            : std::nullopt;
  std::map<std::string, double> values;
  for (const auto& entry : report.at("metrics").items()) {
    values[entry.key()] = parse_number(entry.value().get<std::string>()).value_or(NAN);
  }
  if (reader_ && reader_->take_report(values, step)) {
    tell();
  }
  // What a function returns to a search is stored with its trial.
  if (!assignment_.id().check() && !(report.contains("returned") && assignment_.has_trial())) {
    keep(values, step);
  }
  note_latest(values, step);
}

void RankMetrics::keep(const std::map<std::string, double>& values,
                       std::optional<std::uint64_t> step) {
  latest_step_ = step ? step : latest_step_;
  const std::uint32_t rank = assignment_.processes(process_).rank();
  pb::Scalar scalar;
  scalar.set_time(wall_time());
  if (assignment_.has_trial()) {
    JobId::of(assignment_.id()).write_to(scalar);
  }
  for (const auto& [name, value] : values) {
    scalar.set_step(static_cast<double>(latest_step_ ? *latest_step_ : ++counts_[name]));
    scalar.set_name(name_for_rank(name, rank));
    scalar.set_value(value);
    unspooled_ += row_of(scalar);
  }
  if (reports_.append(unspooled_)) {
    unspooled_.clear();
  } else if (unspooled_.size() > most_unspooled) {
    unspooled_.clear();
    notes_.warn("some reports are lost, as the node's disk is full");
  }
}

void RankMetrics::note_latest(const std::map<std::string, double>& values,
                              std::optional<std::uint64_t> step) {
  notes_.change([&](pb::AssignmentState& state) {
    pb::RankState& rank = *state.mutable_ranks(process_);
    rank.set_reports(rank.reports() + 1);
    for (const auto& [name, value] : values) {
      if (rank.metrics().size() < most_names_shown || rank.metrics().contains(name)) {
        (*rank.mutable_metrics())[name] = value;
      }
    }
    if (!step || (rank.has_step() && *step == rank.step())) {
      return;
    }
    rank.set_step_at(wall_time());
    if (!rank.has_step()) {
      rank.set_first_step(*step);
      rank.set_first_step_at(rank.step_at());
    }
    rank.set_step(*step);
    if (rank.caught_up_at() == 0 && (!assignment_.has_step() || *step > assignment_.step())) {
      rank.set_caught_up_at(rank.step_at());
    }
  });
}

}  // namespace troupe
