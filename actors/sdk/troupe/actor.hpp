// Writing an actor: a plain class with a `handle` for each request of its interface.
#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "troupe/actor_pool.hpp"
#include "troupe/user_class.hpp"

namespace troupe {

/// An actor's view of its run. A constructor or a handler gets it by taking a `Context&` after its
/// message. It lives as long as the actor does.
class Context : public ActorPool {
public:
  /// This actor's own, as `ActorRef::address` gives it.
  virtual std::string address() = 0;
  /// Runs `task` like a handler, once the delay has passed. Cancel the future to call that off.
  virtual Future<> after(Duration delay, std::function<void()> task) = 0;
  /// Ends this actor and its children once the present handler has returned.
  virtual void stop() = 0;
  /// Whether this actor is being ended. A handler that takes long should look now and then.
  [[nodiscard]] virtual bool stopping() const = 0;
};

/// For an actor's `on_failure`.
struct ChildFailure {
  std::string address;
  Error cause;
};

namespace detail {

using Respond = std::function<void(Result<std::string>)>;

template <class Reply>
Result<std::string> serialize(const Result<Reply>& reply) {
  if constexpr (std::is_void_v<Reply>) {
    return reply.map([] { return std::string(); });
  } else {
    return reply.map([](const Reply& message) { return message.SerializeAsString(); });
  }
}

}  // namespace detail

/// Answers one request later, from any thread. A handler gets it by taking one as its last
/// parameter. If all copies are dropped uncalled, the request fails.
template <class Reply = void>
class Responder {
public:
  explicit Responder(detail::Respond respond) : respond_(std::move(respond)) {}

  void operator()(const Result<Reply>& reply = {}) const { respond_(detail::serialize(reply)); }

private:
  detail::Respond respond_;
};

namespace detail {

/// Calls whichever form of `handle` the class has, and returns what that does.
template <class T, class Request, class... Last>
auto call_handler(T& actor, const Request& request, Context& context, Last&&... last)
    -> decltype(actor.handle(request, context, std::forward<Last>(last)...)) {
  return actor.handle(request, context, std::forward<Last>(last)...);
}

template <class T, class Request, class... Last>
auto call_handler(T& actor, const Request& request, Context& /*context*/, Last&&... last)
    -> decltype(actor.handle(request, std::forward<Last>(last)...)) {
  return actor.handle(request, std::forward<Last>(last)...);
}

template <class T, class Request, class... Last>
concept Handles = requires(T& actor, const Request& request, Context& context, Last... last) {
  call_handler(actor, request, context, std::move(last)...);
};

/// One request, as its handler's caller sees it.
struct Turn {
  std::uint64_t kind;
  std::string_view request;
  /// Takes over the duty to answer.
  std::function<Respond()> defer;
  /// Set before a handler runs: the name of its request, and whether it is not const.
  const std::string* request_name = nullptr;
  bool changes = false;
};

/// An actor with its types erased, as a worker runs it. Making one constructs nothing yet.
class AnyActor {
public:
  static constexpr std::string_view kind = "actor";

  virtual ~AnyActor() = default;
  [[nodiscard]] virtual std::vector<const RequestType*> requests() const = 0;
  [[nodiscard]] virtual bool answers(std::uint64_t request_kind) const = 0;
  [[nodiscard]] virtual bool saves() const = 0;

  virtual Result<> start(Context& context, const std::string* state) = 0;
  /// Returns nothing if the handler has deferred its reply.
  virtual std::optional<Result<std::string>> handle(Turn& turn, Context& context) = 0;
  [[nodiscard]] virtual std::optional<std::string> save() const = 0;
  /// False if the class has no `on_failure`.
  virtual bool on_failure(const ChildFailure& failure) = 0;
  virtual void on_stop() = 0;
};

template <class T, class Params, class Signatures>
class TypedActor;

template <class T, class Params, class... Signatures>
class TypedActor<T, Params, Interface<Signatures...>> final : public AnyActor {
public:
  explicit TypedActor(Params params) : params_(std::move(params)) {}

  [[nodiscard]] bool answers([[maybe_unused]] std::uint64_t request_kind) const override {
    return ((request_kind == type_of<Signatures>().kind) || ...);
  }

  [[nodiscard]] std::vector<const RequestType*> requests() const override {
    return types_of(Interface<Signatures...>());
  }

  [[nodiscard]] bool saves() const override { return HasSave<T>; }

  Result<> start(Context& context, const std::string* state) override {
    // NOLINTNEXTLINE(modernize-make-unique): the class need not be movable.
    actor_.reset(new T(construct<T>(params_, context)));

    return state == nullptr ? Result<>() : restore_state(*actor_, *state);
  }

  std::optional<Result<std::string>> handle([[maybe_unused]] Turn& turn,
                                            [[maybe_unused]] Context& context) override {
    std::optional<Result<std::string>> reply;
    ((turn.kind == type_of<Signatures>().kind
          ? void(reply =
                     call<typename Signatures::Request, typename Signatures::Reply>(turn, context))
          : void()),
     ...);
    return reply;
  }

  [[nodiscard]] std::optional<std::string> save() const override { return save_state(*actor_); }

  bool on_failure([[maybe_unused]] const ChildFailure& failure) override {
    if constexpr (requires { actor_->on_failure(failure); }) {
      actor_->on_failure(failure);
      return true;
    } else {
      return false;
    }
  }

  void on_stop() override {
    if constexpr (requires { actor_->on_stop(); }) {
      actor_->on_stop();
    }
  }

private:
  template <class Request, class Reply>
  std::optional<Result<std::string>> call(Turn& turn, Context& context) {
    const Result<Request> request = parse<Request>(turn.request);
    if (!request) {
      return Result<std::string>(Failure(request.error()));
    }
    turn.request_name = &Request::descriptor()->full_name();
    if constexpr (Handles<T, Request, Responder<Reply>>) {
      turn.changes = !Handles<const T, Request, Responder<Reply>>;
      call_handler(*actor_, *request, context, Responder<Reply>(turn.defer()));
      return std::nullopt;
    } else if constexpr (Handles<T, Request>) {
      turn.changes = !Handles<const T, Request>;
      using Returned = decltype(call_handler(*actor_, *request, context));
      if constexpr (std::is_void_v<Returned> && std::is_void_v<Reply>) {
        call_handler(*actor_, *request, context);
        return std::string();
      } else {
        static_assert(
            std::is_convertible_v<Returned, Result<Reply>>,
            "a handler must return the reply that the interface names, or a Result of it");
        return serialize<Reply>(call_handler(*actor_, *request, context));
      }
    } else {
      static_assert(
          sizeof(T) == 0,
          "an actor needs `Reply handle(const Request&)` for each request of its interface");
      return std::nullopt;
    }
  }

  Params params_;
  std::unique_ptr<T> actor_;
};

}  // namespace detail

/// Registers the class `T` as an actor type. An actor handles one message at a time, and each
/// sender's in the order of sending.
template <class T, class Signatures, class Params = NoParams>
void add_actor(Registry& registry, std::string_view name) {
  registry.add<detail::AnyActor, Params, detail::TypedActor<T, Params, Signatures>>(name);
}

}  // namespace troupe
