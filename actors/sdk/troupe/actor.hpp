#pragma once

// Writing an actor: a plain class with a `handle` for each request of its interface.

#include <google/protobuf/message.h>

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "troupe/registry.hpp"

namespace troupe {

/// A request that fails if its actor restarts before answering.
template <class RequestMessage, class ReplyMessage>
struct Once {
  using Request = RequestMessage;
  using Reply = ReplyMessage;
  static constexpr bool repeatable = false;
};

/// A request that is harmless to run again, and so is retried after a restart.
template <class RequestMessage, class ReplyMessage>
struct Repeatable : Once<RequestMessage, ReplyMessage> {
  static constexpr bool repeatable = true;
};

/// The requests that an actor answers, each a `Once` or a `Repeatable`.
template <class... Signatures>
struct Interface {};

namespace detail {

/// Stands for a request's type on the wire.
template <class Request>
std::uint64_t kind_of() {
  static const std::uint64_t kind = [] {
    std::uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
    for (const char c : Request::descriptor()->full_name()) {
      hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
    }
    return hash;
  }();
  return kind;
}

template <class Message>
Result<Message> parse(const std::string& bytes) {
  Message message;
  if (!message.ParseFromString(bytes)) {
    return fail("a message of type {} is damaged", Message::descriptor()->full_name());
  }
  return message;
}

template <class T>
concept HasSave = requires(const T& object) { object.save(); };

template <class T>
std::optional<std::string> save_state(const T& object) {
  if constexpr (HasSave<T>) {
    return object.save().SerializeAsString();
  } else {
    static_assert(!requires(T& changeable) { changeable.save(); }, "make save() const");
    return std::nullopt;
  }
}

template <class T>
Result<> restore_state(T& object, const std::string& bytes) {
  if constexpr (HasSave<T>) {
    using State = std::remove_cvref_t<decltype(object.save())>;
    static_assert(
        requires(const State& state) { object.restore(state); },
        "a class with `State save() const` also needs `void restore(const State&)`");
    object.restore(TROUPE_TRY(parse<State>(bytes)));
  }
  return {};
}

/// A class may leave out the constructor if it has no use for its params.
template <class T, class Params>
T construct(const Params& params) {
  if constexpr (std::constructible_from<T, const Params&>) {
    return T(params);
  } else {
    return T();
  }
}

/// An actor with its types erased, as a worker runs it.
class AnyActor {
public:
  static constexpr std::string_view kind = "actor";

  virtual ~AnyActor() = default;

  /// Sets `changed` if the handler was not const.
  virtual Result<std::string> handle(std::uint64_t request_kind, const std::string& request,
                                     bool& changed) = 0;
  [[nodiscard]] virtual std::optional<std::string> save() const = 0;
  virtual Result<> restore(const std::string& state) = 0;
};

template <class T, class Signatures>
class TypedActor;

template <class T, class... Signatures>
class TypedActor<T, Interface<Signatures...>> final : public AnyActor {
public:
  template <class Params>
  explicit TypedActor(const Params& params) : actor_(construct<T>(params)) {}

  Result<std::string> handle(std::uint64_t request_kind, const std::string& request,
                             bool& changed) override {
    std::optional<Result<std::string>> reply;
    ((request_kind == kind_of<typename Signatures::Request>()
          ? void(reply = call<Signatures>(request, changed))
          : void()),
     ...);
    return reply ? std::move(*reply) : fail("the actor's interface has no such request");
  }

  [[nodiscard]] std::optional<std::string> save() const override { return save_state(actor_); }
  Result<> restore(const std::string& state) override { return restore_state(actor_, state); }

private:
  template <class Signature>
  Result<std::string> call(const std::string& bytes, bool& changed) {
    using Request = typename Signature::Request;
    using Reply = typename Signature::Reply;
    static_assert(
        requires(T& actor, const Request& request) {
          { actor.handle(request) } -> std::convertible_to<Result<Reply>>;
        }, "an actor needs `Reply handle(const Request&)` for each request of its interface");
    changed =
        changed || !requires(const T& actor, const Request& request) { actor.handle(request); };
    const Request request = TROUPE_TRY(parse<Request>(bytes));
    return TROUPE_TRY(Result<Reply>(actor_.handle(request))).SerializeAsString();
  }

  T actor_;
};

}  // namespace detail

/// Registers the class `T` as an actor type. Each actor has a thread of its own, and handles one
/// request at a time, in the order of sending.
template <class T, class Signatures, class Params = NoParams>
void add_actor(Registry& registry, std::string_view name) {
  registry.add<detail::AnyActor, Params, detail::TypedActor<T, Signatures>>(name);
}

}  // namespace troupe
