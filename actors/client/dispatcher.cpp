#include "actors/client/dispatcher.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace troupe {
namespace {

// A batch should be long enough to hide its messages, and short enough to lose.
constexpr double shortest_batch_seconds = 5e-3;
constexpr double longest_batch_seconds = 0.25;
constexpr double largest_batch = 4096;
// A worker with batches shorter than this gets its next one early, to hide the round trip.
constexpr double queue_ahead_seconds = 0.05;

// Workers whose pace differs by less than this share finish together on equal parts.
constexpr double even_pace = 0.04;
constexpr double straggler_factor = 4;
constexpr Duration straggler_floor = 50ms;
constexpr Duration resend_interval = 3s;
// Workers often die together. Waiting for the news keeps one suspect from visiting them all.
constexpr Duration settle_time = 50ms;

double divide_up(double amount, std::size_t parts) {
  return std::ceil(amount / static_cast<double>(parts));
}

}  // namespace

std::string describe_loss(const pb::WorkerDown& down) { return "its worker " + down.reason(); }

void Dispatcher::add_worker(std::uint64_t worker) {
  workers_.try_emplace(worker);
  file_by_load(worker);
  batches_left_of_size_ = 0;
}

Dispatcher::News Dispatcher::remove_worker(const pb::WorkerDown& down, Instant now) {
  News news;
  const auto entry = workers_.extract(down.worker());
  if (entry.empty()) {
    return news;
  }
  idle_.erase(down.worker());
  busy_.erase(down.worker());
  for (const Batch& batch : entry.mapped()) {
    if (batch.round != round_) {
      continue;
    }
    if (!down.crashed() || &batch != &entry.mapped().front()) {
      give_back(batch.range);
      continue;
    }
    suspects_held_until_ = now + settle_time;
    if (batch.range.count == 1) {
      pb::Failure failure;
      failure.set_lost(true);
      failure.set_cause(describe_loss(down));
      suffer(batch.range.first, batch.id, failure, news);
    } else {
      for (std::uint32_t i = 0; i < batch.range.count; ++i) {
        suspects_.push_back(batch.range.first + i);
      }
    }
  }
  return news;
}

void Dispatcher::begin(std::uint32_t evaluations, std::span<const double> weights) {
  ++round_;
  rewards_.assign(evaluations, 0);
  resolved_.assign(evaluations, 0);
  unresolved_ = evaluations;
  weight_before_.assign(weights.empty() ? 0 : weights.size() + 1, 0);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    weight_before_[i + 1] = weight_before_[i] + weights[i];
  }
  waiting_.clear();
  waiting_weight_ = 0;
  give_back({0, evaluations});
  suspects_.clear();
  losses_.clear();
  busy_.clear();
  batches_left_of_size_ = 0;
}

std::vector<Dispatcher::Deal> Dispatcher::assign(Instant now) {
  std::vector<Deal> deals;
  while (!complete() && (!idle_.empty() || (!busy_.empty() && worth_queueing_ahead()))) {
    const std::optional<Range> range = next_range(now);
    if (!range) {
      break;
    }
    deals.push_back(give(*(idle_.empty() ? busy_ : idle_).begin(), *range, now));
  }
  return deals;
}

bool Dispatcher::worth_queueing_ahead() const {
  // Near the end of a round, the work is better left for whoever is free first.
  return seconds_each_ && *seconds_each_ * batch_weight_ < queue_ahead_seconds &&
         !waiting_.empty() &&
         waiting_weight_ > static_cast<double>(workers_.size()) *
                               std::max(1.0, shortest_batch_seconds / *seconds_each_) &&
         waiting_.front().copies == 0;
}

/// Suspects go last, so that an objective that always crashes shows it on many different inputs.
std::optional<Dispatcher::Range> Dispatcher::next_range(Instant now) {
  while (!waiting_.empty()) {
    Range& front = waiting_.front();
    const bool needed = resolved_[front.first] == 0;
    const Range taken = cut(front, needed ? next_batch_weight() : 0);
    front.first += taken.count;
    front.count -= taken.count;
    waiting_weight_ -= weight_of(taken);
    if (front.count == 0) {
      waiting_.pop_front();
    }
    if (needed) {
      return taken;
    }
  }
  while (!suspects_.empty() && now >= suspects_held_until_) {
    const std::uint32_t evaluation = suspects_.front();
    suspects_.pop_front();
    if (resolved_[evaluation] == 0) {
      return Range{evaluation, 1};
    }
  }
  return std::nullopt;
}

/// Factoring: share half of what is left equally, then half of the rest, so that the batches shrink
/// and the workers finish together. Once that would make them too short, or if all keep the same
/// pace, share all of it.
double Dispatcher::next_batch_weight() {
  if (!seconds_each_) {
    return 0;
  }
  if (batches_left_of_size_ == 0) {
    const bool even = unevenness_ < even_pace;
    batches_left_of_size_ = workers_.size();
    batch_weight_ = divide_up(waiting_weight_, 2 * workers_.size());
    if (even || batch_weight_ * *seconds_each_ < shortest_batch_seconds) {
      batch_weight_ = divide_up(waiting_weight_, workers_.size());
    }
    const double longest = (even ? 2 : 1) * longest_batch_seconds;
    const double most = std::clamp(longest / *seconds_each_, 1.0, largest_batch);
    batch_weight_ = std::min(batch_weight_, std::floor(most));
  }
  --batches_left_of_size_;
  return batch_weight_;
}

double Dispatcher::weight_of(Range range) const {
  return weight_before_.empty()
             ? range.count
             : weight_before_[range.first + range.count] - weight_before_[range.first];
}

Dispatcher::Range Dispatcher::cut(Range range, double weight) const {
  if (weight_before_.empty()) {
    return {range.first, std::clamp(static_cast<std::uint32_t>(weight), 1U, range.count),
            range.copies};
  }
  Range taken{range.first, 1, range.copies};
  while (taken.count < range.count && weight_of({range.first, taken.count + 1}) <= weight) {
    ++taken.count;
  }
  return taken;
}

Dispatcher::Deal Dispatcher::give(std::uint64_t worker, Range range, Instant now) {
  workers_.at(worker).push_back({.id = ++last_batch_,
                                 .round = round_,
                                 .range = range,
                                 .weight = weight_of(range),
                                 .started = now,
                                 .sent = now});
  file_by_load(worker);
  return {last_batch_, worker, range.first, range.count};
}

void Dispatcher::file_by_load(std::uint64_t worker) {
  const Batches& batches = workers_.at(worker);
  idle_.erase(worker);
  busy_.erase(worker);
  if (batches.empty()) {
    idle_.insert(worker);
  } else if (batches.size() == 1 && batches.front().round == round_ && !batches.front().copied) {
    busy_.insert(worker);
  }
}

void Dispatcher::give_back(Range range) {
  if (range.count > 0) {
    waiting_.push_back(range);
    waiting_weight_ += weight_of(range);
  }
}

std::vector<Dispatcher::Deal> Dispatcher::review(Instant now) {
  std::vector<Deal> repeats;
  const bool may_copy = seconds_each_ && !idle_.empty() && waiting_.empty();
  for (auto& [worker, batches] : workers_) {
    double expected = 0;
    for (Batch& batch : batches) {
      const bool current = batch.round == round_;
      expected += batch.weight * seconds_each_.value_or(0);
      // Each further copy waits longer, or one slow evaluation would soon occupy every worker.
      const double patience = std::max(straggler_factor * expected, to_seconds(straggler_floor)) *
                              std::pow(straggler_factor, batch.range.copies);
      if (may_copy && current && !batch.copied && to_seconds(now - batch.started) > patience) {
        batch.copied = true;
        busy_.erase(worker);
        give_back({batch.range.first, batch.range.count, batch.range.copies + 1});
      }
      if (now - batch.sent >= resend_interval) {
        batch.sent = now;
        repeats.push_back({batch.id, worker, batch.range.first, current ? batch.range.count : 0});
      }
    }
  }
  return repeats;
}

std::optional<Duration> Dispatcher::suspiciously_long_wait(Instant now) const {
  const Duration limit =
      seconds_each_ ? std::max<Duration>(10s, from_seconds(20 * *seconds_each_)) : 1min;
  for (const auto& [worker, batches] : workers_) {
    if (!batches.empty() && batches.front().round == round_ &&
        now - batches.front().started > limit) {
      return now - batches.front().started;
    }
  }
  return std::nullopt;
}

Dispatcher::News Dispatcher::record(const pb::BatchResult& result, Instant now) {
  News news;
  const auto worker = workers_.find(result.worker());
  if (worker == workers_.end()) {
    return news;
  }
  Batches& batches = worker->second;
  const auto found = std::ranges::find(batches, result.id(), &Batch::id);
  if (found == batches.end()) {
    return news;
  }
  const Batch batch = *found;
  batches.erase(found);
  if (!batches.empty()) {
    batches.front().started = now;
  }
  file_by_load(result.worker());
  if (batch.round != round_) {
    return news;
  }

  news.first = batch.range.first;
  const auto done = std::min(batch.range.count, static_cast<std::uint32_t>(result.rewards_size()));
  auto failure = result.failures().begin();
  for (std::uint32_t offset = 0; offset < done; ++offset) {
    const std::uint32_t evaluation = batch.range.first + offset;
    if (failure != result.failures().end() && failure->offset() == offset) {
      suffer(evaluation, batch.id, *failure++, news);
    } else if (resolved_[evaluation] == 0) {
      resolve(evaluation, result.rewards(static_cast<int>(offset)));
      news.rewarded = true;
    }
  }
  give_back({batch.range.first + done, batch.range.count - done, batch.range.copies});
  if (news.rewarded) {
    const double measured = std::max(result.seconds() / weight_of({batch.range.first, done}), 1e-9);
    const double usual = seconds_each_.value_or(measured);
    // It remembers a few batches of each worker.
    const double share = 1 / static_cast<double>(4 * workers_.size());
    unevenness_ += share * (std::min(1.0, std::abs(measured / usual - 1)) - unevenness_);
    seconds_each_ = 0.75 * usual + 0.25 * measured;
  }
  return news;
}

void Dispatcher::resolve(std::uint32_t evaluation, double reward) {
  rewards_[evaluation] = reward;
  resolved_[evaluation] = 1;
  --unresolved_;
}

void Dispatcher::suffer(std::uint32_t evaluation, std::uint64_t batch, const pb::Failure& failure,
                        News& news) {
  if (resolved_[evaluation] != 0) {
    return;
  }
  bool final = true;
  if (failure.lost()) {
    Losses& losses = losses_[evaluation];
    if (batch <= losses.counted_through) {
      return;
    }
    losses.counted_through = last_batch_;
    final = ++losses.count >= max_losses;
  }
  if (final) {
    resolve(evaluation, std::numeric_limits<double>::quiet_NaN());
  } else {
    suspects_.push_back(evaluation);
  }
  news.failed_tries.push_back({failure, final, evaluation});
}

}  // namespace troupe
