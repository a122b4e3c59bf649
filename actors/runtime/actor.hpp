#pragma once

#include <spdlog/spdlog.h>

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "actors/runtime/caf.hpp"
#include "actors/runtime/promise.hpp"
#include "actors/runtime/services.hpp"
#include "troupe/time.hpp"

namespace troupe {

/// Code for an actor to run as if it were a message. It never leaves the process.
struct Callback {
  std::function<void()> run;
};

}  // namespace troupe

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Callback)

namespace troupe {

/// Runs `callback` inside `actor`, unless that has ended. Safe from any thread.
void post_to(const caf::strong_actor_ptr& actor, std::function<void()> callback);

/// The same, from a job that goes on to block, and so cannot leave the actor until it returns.
void post_and_run(const caf::strong_actor_ptr& actor, std::function<void()> callback);

/// From inside the actor itself.
void post_within(caf::scheduled_actor& actor, std::function<void()> callback);

/// How long to wait for each answer, and how often to ask.
struct RetryPolicy {
  Duration deadline = 5s;
  unsigned tries = 3;
};

/// A large checkpoint on a slow disk takes minutes.
inline constexpr RetryPolicy store_policy{.deadline = 30min, .tries = 1};

/// A dead process's link closes a moment before its agent can say how it died.
inline constexpr Duration wait_for_exit_status = 250ms;

/// The part of an actor that does not depend on its interface: timers, and who is watched and
/// asked. CAF never fails a request because a link went down, so that is done here.
class Supervision {
public:
  explicit Supervision(caf::scheduled_actor& self);

  void after(Duration delay, std::function<void()> callback);
  void watch(const caf::actor_addr& peer, std::function<void(const Error&)> on_down);

  /// Calls `on_down` if `peer` ends before `settle` is called with the returned ticket.
  std::uint64_t expect(const caf::actor_addr& peer, std::function<void(const Error&)> on_down);
  /// False if the peer's end was reported already.
  bool settle(const caf::actor_addr& peer, std::uint64_t ticket);

  /// Drops every callback, and with them the handles that they hold.
  void clear() { peers_.clear(); }

private:
  void on_down(const caf::down_msg& down);

  caf::scheduled_actor& self_;
  std::map<caf::actor_addr, std::map<std::uint64_t, std::function<void(const Error&)>>> peers_;
  std::uint64_t next_ticket_ = 0;
};

/// The base of every actor. Callbacks given to it run inside the actor, and never after its end.
template <class Handle>
class Actor : public Handle::base {
public:
  using Behavior = typename Handle::behavior_type;

  Actor(caf::actor_config& config, Services& services)
      : Handle::base(config), services_(services), supervision_(*this) {}

  void on_exit() final {
    supervision_.clear();
    release();
  }

  Handle handle() { return caf::actor_cast<Handle>(this); }

  /// Sends a request, and calls `then` once with a Result of the reply.
  template <class Reply, class Peer, class Then, class... Request>
  void ask(const Peer& peer, RetryPolicy policy, Then then, Request... request) {
    const caf::actor_addr address = peer.address();
    auto reply = std::make_shared<std::function<void(Result<Reply>)>>(std::move(then));
    const auto ticket =
        supervision_.expect(address, [reply](const Error& error) { (*reply)(Failure(error)); });
    // A request that is sent once may be large, so it is moved rather than kept for a retry.
    std::function<void()> retry;
    if (policy.tries > 1) {
      retry = [=, this] {
        ask<Reply>(peer, {policy.deadline, policy.tries - 1}, std::move(*reply), request...);
      };
    }
    this->request(peer, policy.deadline, std::move(request)...)
        .then(
            [=, this](Reply& value) {
              if (supervision_.settle(address, ticket)) {
                (*reply)(std::move(value));
              }
            },
            [=, this](caf::error& error) {
              if (!supervision_.settle(address, ticket)) {
                return;
              }
              if (retry && error == caf::sec::request_timeout) {
                retry();
              } else {
                (*reply)(Failure(from_caf(error)));
              }
            });
  }

protected:
  /// Lets go of threads, processes and handles when the actor ends. Its destructor is too late: it
  /// runs only once nobody holds a handle.
  virtual void release() {}

  [[nodiscard]] Services& services() const { return services_; }
  [[nodiscard]] Instant now() const { return this->clock().now(); }

  void after(Duration delay, std::function<void()> callback) {
    supervision_.after(delay, std::move(callback));
  }

  /// Runs `callback` after the messages that are already in the mailbox.
  void soon(std::function<void()> callback) { post_within(*this, std::move(callback)); }

  /// Calls `on_down` when `peer` ends or its node is cut off.
  template <class Peer>
  void watch(const Peer& peer, std::function<void(const Error&)> on_down) {
    supervision_.watch(peer.address(), std::move(on_down));
  }

  std::unique_ptr<Executor> make_executor(const std::string& name) {
    return services_.executors.make(this->system(), name);
  }

  /// Runs `work`, which returns a Result, on the executor; then runs `then` here with that Result.
  /// `work` must not touch the actor.
  template <class Work, class Then>
  void offload(Executor& executor, Work work, Then then) {
    executor.post([self = caf::strong_actor_ptr(this->ctrl()), work = std::move(work),
                   then = std::move(then)]() mutable {
      post_to(self, [result = without_throwing(work), then = std::move(then)]() mutable {
        then(std::move(result));
      });
    });
  }

  /// Takes over the current request. Call the returned function with a Result to answer it.
  template <class Reply>
  std::function<void(Result<Reply>)> answer_later() {
    return [promise = this->template make_response_promise<Reply>()](Result<Reply> result) mutable {
      if (result) {
        promise.deliver(std::move(*result));
      } else {
        promise.deliver(to_caf(result.error()));
      }
    };
  }

private:
  Services& services_;
  Supervision supervision_;
};

/// What a handler returns after `answer_later`.
template <class Reply>
using Later = caf::delegated<Reply>;

}  // namespace troupe
