#include "actors/host/mapping.hpp"

#include <algorithm>
#include <deque>
#include <list>
#include <thread>

#include "actors/host/calls.hpp"

namespace troupe {
namespace {

/// At most this many items, or bytes of items and replies, lie between reading and `take`.
constexpr std::size_t max_window_items = 65536;
constexpr std::size_t max_window_bytes = std::size_t{64} << 20;
constexpr std::size_t max_batch_items = 4096;
constexpr std::size_t max_batch_bytes = std::size_t{128} << 10;
/// A batch should take about this long: enough to hide its round trip, and little to wait for.
constexpr Duration batch_time = 5ms;
constexpr Duration look_for_workers = 100ms;
constexpr std::size_t most_cached_types = 8;

/// Deals items out in batches that grow while they are quick, and gives the replies back in order.
class Mapping {
public:
  Mapping(UserPool& pool, UserPool::MapActors& cache, const detail::MapJob& job)
      : pool_(pool),
        cache_(cache),
        job_(job),
        spec_(job.spawn ? spec_for(*job.spawn) : pb::ActorSpec()) {
    spec_.set_mapped(true);
    for (const std::shared_ptr<detail::Connection>& actor : job.actors) {
      lanes_[lanes_.size()].actor = std::static_pointer_cast<ActorConnection>(actor);
    }
  }

  Result<> run() {
    for (read(); !items_.empty(); read()) {
      TRY(review_lanes());
      deal();
      std::vector<std::shared_ptr<detail::Outcome>> awaited;
      for (const Batch& batch : batches_) {
        awaited.push_back(batch.slot);
      }
      if (awaited.empty()) {
        std::this_thread::sleep_for(look_for_workers / 10);
      } else if (detail::wait_any(awaited, look_for_workers)) {
        TRY(collect());
      }
      for (; !items_.empty() && items_.front().reply; items_.pop_front(), ++first_) {
        bytes_ -= items_.front().size;
        job_.take(std::move(items_.front().reply).value_or(""));
      }
    }
    for (const Batch& batch : batches_) {
      batch.slot->cancel();
    }
    return {};
  }

private:
  struct Item {
    std::string request;
    std::size_t size = 0;
    std::optional<Result<std::string>> reply = {};
    unsigned losses = 0;
  };

  struct Lane {
    std::shared_ptr<ActorConnection> actor;
    std::size_t batches = 0;
    /// It runs an item that may have caused a crash.
    bool isolated = false;
  };

  struct Batch {
    std::uint64_t lane;
    std::uint64_t first;
    std::size_t count;
    std::shared_ptr<Slot> slot;
    Instant sent = Clock::now();
    bool copied = false;
  };

  /// Reads a little ahead of what has been dealt.
  void read() {
    const std::size_t ahead = 2 * batch_size_ * std::max<std::size_t>(1, lanes_.size());
    while (!exhausted_ && undealt_.size() < ahead && items_.size() < max_window_items &&
           bytes_ < max_window_bytes) {
      std::optional<std::string> request = job_.next();
      exhausted_ = !request;
      if (request) {
        undealt_.push_back(first_ + items_.size());
        const std::size_t size = request->size();
        bytes_ += items_.emplace_back(Item{std::move(*request), size}).size;
      }
    }
  }

  Result<> review_lanes() {
    TRY(pool_.wait_for_workers(0, 0s));
    std::erase_if(lanes_, [](const auto& lane) {
      return lane.second.batches == 0 && lane.second.actor->has_ended();
    });
    if (!job_.spawn) {
      return lanes_.empty()
                 ? fail("a map has no actor left{}", last_loss_.empty() ? "" : ": " + last_loss_)
                 : Result<>();
    }
    const std::scoped_lock lock(cache_.mutex);
    const std::string key = spec_.SerializeAsString();
    if (cache_.by_type.size() >= most_cached_types && !cache_.by_type.contains(key)) {
      cache_.by_type.clear();
    }
    auto& actors = cache_.by_type[key];
    std::erase_if(actors, [](const auto& entry) { return entry.second->has_ended(); });
    for (const std::uint64_t worker : pool_.host()->roster()) {
      if (!actors.contains(worker)) {
        pb::ActorSpec spec = spec_;
        spec.set_worker(static_cast<std::uint32_t>(worker));
        actors[worker] = pool_.start(std::move(spec));
      }
      lanes_.try_emplace(worker, Lane{actors[worker]});
    }
    return {};
  }

  void deal() {
    // A second batch keeps an actor busy during a round trip, which matters only if items are
    // quick.
    for (std::size_t depth = 0; depth < (batch_size_ > 1 ? 2U : 1U); ++depth) {
      for (auto& [number, lane] : lanes_) {
        std::erase_if(undealt_, [this](std::uint64_t index) { return is_done(index); });
        if (lane.batches == depth && !lane.isolated && !lane.actor->has_ended()) {
          undealt_.empty() ? copy_straggler(number) : deal_to(number);
        }
      }
    }
  }

  void deal_to(std::uint64_t number) {
    Lane& lane = lanes_.at(number);
    const std::uint64_t first = undealt_.front();
    lane.isolated = item(first).losses > 0 && lane.batches == 0;
    if ((item(first).losses > 0 && !lane.isolated) ||
        (bytes_ >= max_window_bytes && first != first_)) {
      return;
    }
    std::size_t count = 0;
    for (std::size_t bytes = 0;
         count < (lane.isolated ? 1 : batch_size_) && bytes < max_batch_bytes &&
         !undealt_.empty() && undealt_.front() == first + count &&
         (count == 0 || item(first + count).losses == 0);
         undealt_.pop_front()) {
      bytes += item(first + count++).size;
    }
    send(number, first, count);
  }

  /// Gives an idle actor the oldest batch too, if that has taken far longer than is usual.
  void copy_straggler(std::uint64_t number) {
    if (batches_.empty() || lanes_.at(number).batches > 0 || usual_time_ == 0s) {
      return;
    }
    Batch& oldest = batches_.front();
    if (!oldest.copied && oldest.first >= first_ && item(oldest.first).losses == 0 &&
        Clock::now() - oldest.sent > 1s + 4 * usual_time_) {
      oldest.copied = true;
      send(number, oldest.first, oldest.count);
      batches_.back().copied = true;
    }
  }

  void send(std::uint64_t number, std::uint64_t first, std::size_t count) {
    pb::MapBatch batch;
    for (std::uint64_t index = first; index < first + count; ++index) {
      batch.add_items(item(index).request);
    }
    Lane& lane = lanes_.at(number);
    ++lane.batches;
    batches_.push_back(
        {number, first, count,
         lane.actor->call(*job_.type, batch.SerializeAsString(), Duration::max(), true)});
  }

  Result<> collect() {
    for (auto batch = batches_.begin(); batch != batches_.end();) {
      if (!batch->slot->ready()) {
        ++batch;
        continue;
      }
      Lane& lane = lanes_.at(batch->lane);
      --lane.batches;
      lane.isolated = false;
      Result<pb::MapBatch> replies = batch->slot->wait().and_then(detail::parse<pb::MapBatch>);
      if (replies) {
        record(*batch, *replies);
      } else if (replies.error().fault == Fault::lost || (!job_.spawn && lane.actor->has_ended())) {
        note_loss(*batch, replies.error());
      } else {
        return Failure(replies.error());
      }
      for (std::uint64_t index = batch->first + batch->count; index-- > batch->first;) {
        if (!is_done(index) && !std::ranges::binary_search(undealt_, index)) {
          undealt_.insert(std::ranges::lower_bound(undealt_, index), index);
        }
      }
      batch = batches_.erase(batch);
    }
    return {};
  }

  void record(const Batch& batch, pb::MapBatch& replies) {
    const auto count = std::min<std::size_t>(batch.count, replies.items_size());
    for (std::uint32_t offset = 0; offset < count; ++offset) {
      if (!is_done(batch.first + offset)) {
        const auto error = replies.errors().find(offset);
        finish(
            item(batch.first + offset),
            error == replies.errors().end()
                ? Result<std::string>(std::move(*replies.mutable_items(static_cast<int>(offset))))
                : Failure(as_error(error->second)));
      }
    }
    const Duration time = Clock::now() - batch.sent;
    usual_time_ = usual_time_ == 0s ? time : (3 * usual_time_ + time) / 4;
    if (count < batch.count || time > 4 * batch_time) {
      batch_size_ = std::max<std::size_t>(1, std::min(count, batch_size_ / 2));
    } else if (time < batch_time && count >= batch_size_) {
      batch_size_ = std::min(max_batch_items, 4 * batch_size_);
    }
  }

  void note_loss(const Batch& batch, const Error& error) {
    last_loss_ = error.message;
    for (std::uint64_t index = batch.first; index < batch.first + batch.count && batch.slot->blamed;
         ++index) {
      if (!is_done(index) && ++item(index).losses >= most_losses) {
        finish(item(index),
               Failure(Error{Fault::lost,
                             "the item was lost three times; the last time, " + error.message,
                             error.detail}));
      }
    }
  }

  void finish(Item& done, Result<std::string> reply) {
    const std::size_t size = reply ? reply->size() : 0;
    bytes_ += size;
    done.size += size;
    done.reply = std::move(reply);
  }

  Item& item(std::uint64_t index) { return items_[index - first_]; }
  bool is_done(std::uint64_t index) { return index < first_ || item(index).reply; }

  UserPool& pool_;
  UserPool::MapActors& cache_;
  const detail::MapJob& job_;
  pb::ActorSpec spec_;
  /// By worker, or by place among the given actors.
  std::map<std::uint64_t, Lane> lanes_;
  /// The first of these has the index `first_`.
  std::deque<Item> items_;
  std::uint64_t first_ = 0;
  std::size_t bytes_ = 0;
  bool exhausted_ = false;
  /// In order.
  std::deque<std::uint64_t> undealt_;
  std::list<Batch> batches_;
  std::size_t batch_size_ = 1;
  Duration usual_time_{};
  std::string last_loss_;
};

}  // namespace

Result<> map_items(UserPool& pool, UserPool::MapActors& cache, const detail::MapJob& job) {
  return Mapping(pool, cache, job).run();
}

}  // namespace troupe
