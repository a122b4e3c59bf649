#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "messages/wire.pb.h"
#include "troupe/time.hpp"

namespace troupe {

/// Such as "its worker was killed by SIGSEGV".
std::string describe_loss(const pb::WorkerDown& down);

/// Deals one round of evaluations at a time to whichever workers there are, and gathers a reward or
/// a failure for each. What it gathers never depends on who evaluated what, or when.
class Dispatcher {
public:
  static constexpr unsigned max_losses = 3;

  struct Deal {
    std::uint64_t batch;
    std::uint64_t worker;
    std::uint32_t first;
    std::uint32_t count;
  };

  /// An attempt that gave no reward.
  struct FailedTry {
    pb::Failure failure;
    /// Whether the evaluation has now failed, rather than being tried again.
    bool final;
    std::uint32_t evaluation = 0;
  };

  struct News {
    /// Whether any evaluation got its reward.
    bool rewarded = false;
    std::vector<FailedTry> failed_tries;
    /// Where the result's batch starts, if it belongs to this round.
    std::optional<std::uint32_t> first = {};
  };

  void add_worker(std::uint64_t worker);
  News remove_worker(const pb::WorkerDown& down, Instant now);
  [[nodiscard]] std::size_t workers() const { return workers_.size(); }

  /// Starts a round. Batches of earlier rounds keep their workers busy until they are answered.
  /// `weights` says how their times compare, if they differ.
  void begin(std::uint32_t evaluations, std::span<const double> weights = {});
  /// Says that the next round's cost has nothing to do with the last one's.
  void forget_cost() { seconds_each_.reset(); }

  std::vector<Deal> assign(Instant now);
  /// Queues a copy of each straggler, and returns the batches to send again in case a message was
  /// lost. Workers recognise a repeat, even of an earlier round's batch that they never got.
  std::vector<Deal> review(Instant now);
  News record(const pb::BatchResult& result, Instant now);

  /// How long a batch of this round has been out, if that is far longer than any should take.
  [[nodiscard]] std::optional<Duration> suspiciously_long_wait(Instant now) const;

  [[nodiscard]] bool complete() const { return unresolved_ == 0; }
  [[nodiscard]] bool resolved(std::uint32_t evaluation) const { return resolved_[evaluation] != 0; }
  /// NaN for an evaluation that failed.
  [[nodiscard]] std::span<const double> rewards() const { return rewards_; }

private:
  struct Range {
    std::uint32_t first;
    std::uint32_t count;
    /// How many copies came before this one.
    unsigned copies = 0;
  };

  struct Batch {
    std::uint64_t id;
    std::uint64_t round;
    Range range;
    double weight;
    /// When its worker got to it, as far as we know.
    Instant started;
    Instant sent;
    bool copied = false;
  };

  struct Losses {
    unsigned count = 0;
    /// Losing a batch up to this id was counted already, as a copy of the same attempt.
    std::uint64_t counted_through = 0;
  };

  using Batches = std::deque<Batch>;

  std::optional<Range> next_range(Instant now);
  double next_batch_weight();
  [[nodiscard]] double weight_of(Range range) const;
  /// As much of the front of `range` as `weight` allows, and at least one evaluation.
  [[nodiscard]] Range cut(Range range, double weight) const;
  [[nodiscard]] bool worth_queueing_ahead() const;
  Deal give(std::uint64_t worker, Range range, Instant now);
  void file_by_load(std::uint64_t worker);
  void give_back(Range range);
  void resolve(std::uint32_t evaluation, double reward);
  void suffer(std::uint32_t evaluation, std::uint64_t batch, const pb::Failure& failure,
              News& news);

  std::map<std::uint64_t, Batches> workers_;
  /// Workers with no batch, and those with one batch of this round.
  std::set<std::uint64_t> idle_;
  std::set<std::uint64_t> busy_;
  /// For an evaluation of weight 1.
  std::optional<double> seconds_each_;
  /// By what share a batch's pace usually differs from that.
  double unevenness_ = 1;
  std::uint64_t last_batch_ = 0;

  std::uint64_t round_ = 0;
  std::vector<double> rewards_;
  std::vector<char> resolved_;
  std::size_t unresolved_ = 0;
  std::deque<Range> waiting_;
  double waiting_weight_ = 0;
  /// The weight of all the evaluations before each, and of all. Empty if each weighs 1.
  std::vector<double> weight_before_;
  /// Evaluations that may have caused a crash, and so go out one to a batch.
  std::deque<std::uint32_t> suspects_;
  Instant suspects_held_until_;
  std::map<std::uint32_t, Losses> losses_;
  double batch_weight_ = 1;
  std::size_t batches_left_of_size_ = 0;
};

}  // namespace troupe
