#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "troupe/error.hpp"
#include "troupe/time.hpp"

namespace troupe {

template <class Reply>
using Answer = std::function<void(Result<Reply>)>;

/// An answer from an actor, for a thread that may block.
template <class Reply>
class Promise : public std::enable_shared_from_this<Promise<Reply>> {
public:
  /// Call this once. If every copy of the function is dropped uncalled, as when its actor ends, the
  /// result is `Fault::unreachable` with `why_dropped`.
  Answer<Reply> answer(const char* why_dropped) {
    const std::shared_ptr<Promise> keeper(
        this, [self = this->shared_from_this(), why_dropped](Promise*) {
          if (!self->ready()) {
            self->set(fail(Fault::unreachable, "{}", why_dropped));
          }
        });
    return [keeper](Result<Reply> result) { keeper->set(std::move(result)); };
  }

  [[nodiscard]] bool ready() const { return ready_; }

  /// False if the deadline came first.
  bool wait(Instant deadline = Instant::max()) {
    // A quick answer comes sooner than a sleeping thread would wake.
    for (const Instant start = Clock::now(); !ready_ && Clock::now() - start < 200us;) {
      std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    return changed_.wait_until(lock, deadline, [this] { return ready(); });
  }

  /// Only once it is ready.
  Result<Reply>& result() { return result_; }

private:
  void set(Result<Reply> result) {
    const std::scoped_lock lock(mutex_);
    if (!ready_) {
      result_ = std::move(result);
      ready_ = true;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> ready_ = false;
  Result<Reply> result_ = Failure(Error());
};

/// Calls `start` with an Answer, and blocks until that is called or dropped.
template <class Reply, class Start>
Result<Reply> await(const char* why_dropped, Start start) {
  const auto promise = std::make_shared<Promise<Reply>>();
  start(promise->answer(why_dropped));
  promise->wait();
  return std::move(promise->result());
}

}  // namespace troupe
