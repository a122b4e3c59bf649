// Declaring an actor's interface, and sending it messages.
#pragma once

#include <google/protobuf/message.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "troupe/future.hpp"

namespace troupe {

inline constexpr Duration default_deadline = std::chrono::seconds(60);

/// A request that runs at most once: it fails if its actor restarts before answering.
template <class RequestMessage, class ReplyMessage = void>
struct Once {
  static_assert(std::is_base_of_v<google::protobuf::Message, RequestMessage>,
                "a request must be a Protobuf message");
  static_assert(std::is_void_v<ReplyMessage> ||
                    std::is_base_of_v<google::protobuf::Message, ReplyMessage>,
                "a reply must be a Protobuf message, or void");
  using Request = RequestMessage;
  using Reply = ReplyMessage;
  static constexpr bool repeatable = false;
};

/// A request that is harmless to run again, and so is retried after a restart.
template <class RequestMessage, class ReplyMessage = void>
struct Repeatable : Once<RequestMessage, ReplyMessage> {
  static constexpr bool repeatable = true;
};

/// The requests that an actor answers, each a `Once` or a `Repeatable`.
template <class... Signatures>
struct Interface {};

namespace detail {

/// A signature, as it is known at run time.
struct RequestType {
  RequestType(const std::string& request, const std::string& reply, bool is_repeatable);

  /// Such as "ps.Pull with ps.Weights", and the hash of that which travels with each request.
  std::string name;
  std::uint64_t kind;
  bool repeatable;
};

template <class Signature>
const RequestType& type_of() {
  static const RequestType type(
      Signature::Request::descriptor()->full_name(),
      [] {
        if constexpr (std::is_void_v<typename Signature::Reply>) {
          return std::string("nothing");
        } else {
          return Signature::Reply::descriptor()->full_name();
        }
      }(),
      Signature::repeatable);
  return type;
}

template <class... Signatures>
std::vector<const RequestType*> types_of(Interface<Signatures...> /*tag*/) {
  return {&type_of<Signatures>()...};
}

template <class Request, class Signatures>
struct Find;

template <class Request>
struct Find<Request, Interface<>> {
  static_assert(sizeof(Request) == 0, "this request is not in the actor's interface");
};

template <class Request, class First, class... Rest>
struct Find<Request, Interface<First, Rest...>>
    : std::conditional_t<std::is_same_v<Request, typename First::Request>, First,
                         Find<Request, Interface<Rest...>>> {};

/// The untyped side of an ActorRef.
class Connection {
public:
  virtual ~Connection() = default;
  virtual std::shared_ptr<Outcome> request(const RequestType& type, std::string message,
                                           Duration deadline) = 0;
  virtual Result<> send(const RequestType& type, std::string message, Duration deadline) = 0;
  virtual std::string address() = 0;
  virtual std::shared_ptr<Outcome> started() = 0;
  virtual std::shared_ptr<Outcome> ended() = 0;
  virtual void kill() = 0;
  [[nodiscard]] virtual unsigned restarts() const = 0;
  virtual std::optional<std::string> saved_state() = 0;
};

}  // namespace detail

/// An actor, wherever it now runs. Any thread may use it.
template <class Signatures>
class ActorRef {
public:
  explicit ActorRef(std::shared_ptr<detail::Connection> connection)
      : connection_(std::move(connection)) {}

  /// Returns at once, unless too many of this process's messages already wait for the actor.
  template <class Request>
  auto request(const Request& message, Duration deadline = default_deadline) const {
    using Signature = detail::Find<Request, Signatures>;
    return Future<typename Signature::Reply>(
        connection_->request(detail::type_of<Signature>(), message.SerializeAsString(), deadline));
  }

  /// The same, with no reply to wait for. It fails if the actor is known to be gone, if its mailbox
  /// stays full until the deadline, or if an earlier message that was sent this way has been lost.
  template <class Request>
  Result<> send(const Request& message, Duration deadline = default_deadline) const {
    return connection_->send(detail::type_of<detail::Find<Request, Signatures>>(),
                             message.SerializeAsString(), deadline);
  }

  /// Text to put in a message. `ActorPool::actor` turns it back.
  [[nodiscard]] std::string address() const { return connection_->address(); }

  /// Is ready once the actor's constructor has run.
  [[nodiscard]] Future<> started() const { return Future<>(connection_->started()); }
  /// Monitors the actor. The future is ready once it is gone for good, with the cause if it failed.
  [[nodiscard]] Future<> ended() const { return Future<>(connection_->ended()); }
  /// Ends it and its children, whatever is in its mailbox. A process of its own is stopped.
  void kill() const { connection_->kill(); }

  [[nodiscard]] unsigned restarts() const { return connection_->restarts(); }
  /// What its `save` gave after the latest request that was answered, if it has that hook.
  [[nodiscard]] std::optional<std::string> saved_state() const {
    return connection_->saved_state();
  }

  [[nodiscard]] const std::shared_ptr<detail::Connection>& connection() const {
    return connection_;
  }

private:
  std::shared_ptr<detail::Connection> connection_;
};

/// Sends one request to all the actors at once, and returns their replies in the same order. A
/// large request travels once to each node.
template <class Signatures, class Request,
          class Reply = typename detail::Find<Request, Signatures>::Reply>
std::vector<Result<Reply>> broadcast(const std::vector<ActorRef<Signatures>>& actors,
                                     const Request& message, Duration deadline = default_deadline) {
  std::vector<Future<Reply>> futures;
  futures.reserve(actors.size());
  for (const auto& actor : actors) {
    futures.push_back(actor.request(message, deadline));
  }
  std::vector<Result<Reply>> replies;
  replies.reserve(futures.size());
  for (const Future<Reply>& future : futures) {
    replies.push_back(future.get());
  }
  return replies;
}

}  // namespace troupe
