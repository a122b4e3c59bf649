#include "actors/client/mapping.hpp"

#include "actors/runtime/call_limits.hpp"

namespace troupe {

void Mapping::add_worker(std::uint64_t worker, Instant now) {
  dispatcher_.add_worker(worker);
  take({}, now);
}

void Mapping::remove_worker(const pb::WorkerDown& down, Instant now) {
  started_.erase(down.worker());
  take(dispatcher_.remove_worker(down, now), now);
}

void Mapping::begin(std::vector<std::string> items, Answer<Replies> done, Instant now) {
  items_ = std::move(items);
  replies_.assign(items_.size(), {});
  done_ = std::move(done);
  dispatcher_.begin(static_cast<std::uint32_t>(items_.size()));
  take({}, now);
}

void Mapping::record(pb::CallResults& results, Instant now) {
  if (!results.fatal().empty() && !done_) {
    // Between windows there is nobody to tell, so let the next one try again, and fail.
    started_.erase(results.worker());
  } else if (!results.fatal().empty()) {
    std::exchange(done_,
                  nullptr)(fail("the actor {} failed: {}", quote(type_.type()), results.fatal()));
    firsts_.clear();
  }
  pb::BatchResult outcome;
  outcome.set_id(results.id());
  outcome.set_worker(results.worker());
  outcome.set_seconds(results.seconds());
  outcome.mutable_rewards()->Resize(results.replies_size(), 0);
  *outcome.mutable_failures() = results.failures();
  if (const auto batch = firsts_.extract(results.id()); !batch.empty()) {
    for (int i = 0; i < results.replies_size(); ++i) {
      // The first answer stands, as it does for the dispatcher.
      if (const std::uint32_t item = batch.mapped() + i; !dispatcher_.resolved(item)) {
        replies_[item] = std::move(*results.mutable_replies(i));
      }
    }
  }
  take(dispatcher_.record(outcome, now), now);
}

void Mapping::tick(Instant now) {
  // Its repeats are not sent: a link delivers a batch or goes down, and a host would run one twice.
  dispatcher_.review(now);
  take({}, now);
}

void Mapping::end() {
  for (const std::uint64_t worker : started_) {
    pb::Calls last = addressed_to(worker);
    last.set_end(true);
    send_(std::move(last));
  }
}

void Mapping::take(const Dispatcher::News& news, Instant now) {
  if (!done_) {
    return;
  }
  for (const auto& [failure, final, item] : news.failed_tries) {
    if (final) {
      replies_[item] = failure.lost()
                           ? fail(Fault::lost, "the item was lost three times; the last time {}",
                                  failure.cause())
                           : fail("{}", failure.cause());
    }
  }
  if (dispatcher_.complete()) {
    firsts_.clear();
    std::exchange(done_, nullptr)(std::move(replies_));
    return;
  }
  for (const auto& [id, worker, first, count] : dispatcher_.assign(now)) {
    pb::Calls batch = addressed_to(worker);
    batch.set_id(id);
    if (started_.insert(worker).second) {
      *batch.mutable_create() = type_;
    }
    // What does not fit comes back unanswered, and is dealt again.
    for (std::size_t item = first, size = 0; item < first + count && size < calls_batch_size;
         ++item) {
      batch.add_kinds(kind_);
      batch.add_requests(items_[item]);
      size += items_[item].size();
    }
    firsts_.emplace(id, first);
    send_(std::move(batch));
  }
}

pb::Calls Mapping::addressed_to(std::uint64_t worker) const {
  pb::Calls calls;
  calls.set_worker(worker);
  calls.set_instance(id_);
  return calls;
}

}  // namespace troupe
