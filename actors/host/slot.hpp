#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "actors/directory/letters.hpp"
#include "troupe/future.hpp"

namespace troupe {

class HostAccess;

/// A serialised message as it travels, with the objects that it is in or that it names.
struct Cargo {
  pb::Payload payload = {};
  Holds holds = {};
};

/// What the threads of one process share about an actor that they call.
struct Callee {
  Callee(ActorId actor, std::string name) : id(actor), label(std::move(name)) {}

  const ActorId id;
  const std::string label;
  std::atomic<unsigned> restarts = 0;
  /// User code has been told of its failure, or will be.
  std::atomic<bool> heard = false;
  /// Its spawner has asked for `ended`, and hears of a failure that way.
  std::atomic<bool> monitored = false;
  /// Its spawner blocks until it has started, and so hears if it cannot.
  std::atomic<bool> awaited = false;

  std::mutex mutex;
  std::condition_variable has_room;
  /// This process's messages that it has not handled yet.
  std::size_t waiting = 0;
  std::size_t waiting_bytes = 0;
  std::unique_ptr<Error> end;
  /// What became of a one-way message, until its sender has been told.
  std::unique_ptr<Error> lost;
};

/// Where a result arrives. The first one stands.
class Slot final : public detail::Outcome, public std::enable_shared_from_this<Slot> {
public:
  /// The call whose reply it is for.
  struct Subject {
    std::shared_ptr<Callee> callee;
    std::uint64_t call = 0;
    Instant deadline = Instant::max();
    Duration limit = {};
  };

  explicit Slot(std::shared_ptr<HostAccess> host) : host_(std::move(host)) {}
  Slot(std::shared_ptr<HostAccess> host, Subject subject)
      : host_(std::move(host)), subject_(std::move(subject)) {}

  /// The handle for whoever owes the result. If that is dropped first, the slot fails.
  std::shared_ptr<Slot> promise();
  void set(Result<Cargo> result);
  /// Fails it for its deadline.
  void expire();

  [[nodiscard]] bool ready() const override { return ready_; }
  Result<std::string> wait() override;
  void cancel() override;
  std::shared_ptr<detail::Outcome> then(Step step) override;

  /// Blocks, and returns false if `until` comes first.
  bool wait_until(Instant until);
  /// Sets `other` too, once this is ready.
  void wake(const std::shared_ptr<Slot>& other);
  void when_ready(std::function<void()> callback);

  [[nodiscard]] const Subject& subject() const { return subject_; }
  [[nodiscard]] const std::shared_ptr<HostAccess>& host() const { return host_; }

  /// The request has been lost in a crash that it may have caused.
  std::atomic<bool> blamed = false;
  /// The request waits in this process for others to share its envelope.
  std::atomic<bool> held_back = false;

private:
  void withdraw();

  std::shared_ptr<HostAccess> host_;
  Subject subject_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> ready_ = false;
  Result<Cargo> result_;
  std::vector<std::function<void()>> callbacks_;
  std::vector<std::weak_ptr<Slot>> sleepers_;
};

inline Instant deadline_in(Duration limit) {
  return Clock::now() + std::min<Duration>(limit, 24h * 3650);
}

/// Runs `wait`, which blocks up to an instant and returns whether it is done, until it is or the
/// deadline has passed. Meanwhile the directory hears whom this thread's actor waits for. It may
/// find a circle, which is an error.
Result<bool> block_on(const std::shared_ptr<HostAccess>& host, const Slot::Subject& subject,
                      const std::function<bool(Instant)>& wait);

}  // namespace troupe
