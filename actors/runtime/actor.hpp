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

/// Code that an actor has left for itself, to run after a timer or after work on another thread.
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

/// Sends a message in that way.
void send_and_run(const caf::strong_actor_ptr& actor, caf::mailbox_element_ptr mail);

/// From inside the actor itself.
void post_within(caf::scheduled_actor& actor, std::function<void()> callback);

/// How long to wait for each answer, and how often to ask.
struct RetryPolicy {
  Duration deadline = 5s;
  unsigned tries = 3;
};

/// A large checkpoint on a slow disk takes minutes.
inline constexpr RetryPolicy store_policy{.deadline = 30min, .tries = 1};

/// For a request that waits through a restart of the coordinator, however long its lease is.
inline constexpr RetryPolicy until_answered{.deadline = 31 * 24h, .tries = 1};

/// The part of an actor that does not depend on its interface: timers, and who is watched and
/// asked. CAF never fails a request because a link went down, so that is done here.
class Supervision {
public:
  explicit Supervision(caf::scheduled_actor& self);

  void after(Duration delay, std::function<void()> callback);
  void watch(const caf::actor_addr& peer, std::function<void(const Error&)> on_down);

  /// Sends a request, and calls `then` once with its reply or with why there is none.
  template <class Reply>
  void ask(const caf::actor& peer, RetryPolicy policy, caf::message request, Answer<Reply> then) {
    const auto shared = std::make_shared<Answer<Reply>>(std::move(then));
    const auto on_error = [shared](const Error& error) { (*shared)(Failure(error)); };
    const std::uint64_t ticket = expect(peer.address(), on_error);
    send_request({peer, ticket, policy, std::move(request), on_error,
                  caf::message_handler([=, this](Reply& reply) {
                    if (settle(peer.address(), ticket)) {
                      (*shared)(std::move(reply));
                    }
                  })});
  }

  /// Drops every callback, and with them the handles that they hold.
  void clear();

private:
  struct Request {
    caf::actor peer;
    std::uint64_t ticket;
    RetryPolicy policy;
    caf::message content;
    std::function<void(const Error&)> on_error;
    caf::message_handler on_reply;
  };

  void send_request(Request request);
  /// Calls `on_down` if `peer` ends before `settle` is called with the returned ticket.
  std::uint64_t expect(const caf::actor_addr& peer, std::function<void(const Error&)> on_down);
  /// False if the peer's end was reported already.
  bool settle(const caf::actor_addr& peer, std::uint64_t ticket);
  void on_down(const caf::down_msg& down);

  caf::scheduled_actor& self_;
  std::map<caf::actor_addr, std::map<std::uint64_t, std::function<void(const Error&)>>> peers_;
  /// By ticket, for each request that is under way: the id that its response will have.
  std::map<std::uint64_t, caf::message_id> responses_;
  std::uint64_t next_ticket_ = 0;
};

/// Whether the interface `Peer` has a handler for the request.
template <class Peer, class... Request>
inline constexpr bool accepts = caf::response_type<typename Peer::signatures, Request...>::valid;

/// Starts an actor that lives until `start` has called the function that it is given.
void spawn_caller(Services& services,
                  std::function<void(Supervision&, const std::function<void()>& quit)> start);

/// As `Actor::ask`, for code that is not an actor. `then` is called on an actor's thread.
template <class Reply, class Peer, class... Request>
  requires accepts<Peer, Request...>
void ask_from_outside(Services& services, const Peer& peer, RetryPolicy policy,
                      std::type_identity_t<Answer<Reply>> then, Request... request) {
  spawn_caller(services, [=, then = std::move(then), peer = caf::actor_cast<caf::actor>(peer),
                          content = caf::make_message(std::move(request)...)](
                             Supervision& caller, const std::function<void()>& quit) {
    caller.ask<Reply>(peer, policy, content, [then, quit](Result<Reply> reply) {
      quit();
      then(std::move(reply));
    });
  });
}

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
  template <class Reply, class Peer, class... Request>
    requires accepts<Peer, Request...>
  void ask(const Peer& peer, RetryPolicy policy, std::type_identity_t<Answer<Reply>> then,
           Request... request) {
    supervision_.ask<Reply>(caf::actor_cast<caf::actor>(peer), policy,
                            caf::make_message(std::move(request)...), std::move(then));
  }

  [[nodiscard]] Instant now() const { return this->clock().now(); }

  void after(Duration delay, std::function<void()> callback) {
    supervision_.after(delay, std::move(callback));
  }

  /// Calls `on_down` when `peer` ends or its node is cut off.
  template <class Peer>
  void watch(const Peer& peer, std::function<void(const Error&)> on_down) {
    supervision_.watch(peer.address(), std::move(on_down));
  }

protected:
  /// Lets go of threads, processes and handles when the actor ends. Its destructor is too late: it
  /// runs only once nobody holds a handle.
  virtual void release() {}

  [[nodiscard]] Services& services() const { return services_; }

  /// Runs `callback` after the messages that are already in the mailbox.
  void soon(std::function<void()> callback) { post_within(*this, std::move(callback)); }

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
