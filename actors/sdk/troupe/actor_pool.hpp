#pragma once

// Using actors: spawning them on a run's pool, and sending them requests.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

#include "troupe/actor.hpp"
#include "troupe/time.hpp"

namespace troupe {

inline constexpr Duration default_deadline = std::chrono::seconds(60);

struct SpawnOptions {
  /// How often the actor may be started again after its worker dies or is withdrawn.
  unsigned max_restarts = 3;
  /// Which of the ready workers it starts on, counted from 0. By default, the one with fewest
  /// actors.
  std::optional<std::size_t> worker = {};
  /// What `ActorRef::saved_state` gave, to carry on from there.
  std::optional<std::string> state = {};
};

namespace detail {

/// Waits for the reply, or for the deadline.
using AwaitReply = std::function<Result<std::string>()>;

class Connection {
public:
  virtual ~Connection() = default;
  virtual AwaitReply send(std::uint64_t kind, std::string request, bool repeatable,
                          Duration deadline) = 0;
  [[nodiscard]] virtual unsigned restarts() const = 0;
  [[nodiscard]] virtual std::optional<std::string> saved_state() const = 0;
};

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

struct MapJob {
  std::string type;
  const google::protobuf::Message* params;
  std::uint64_t kind;
  /// Gives the next item, or nothing at the end.
  std::function<std::optional<std::string>()> next;
  std::function<void(Result<std::string>)> take;
};

}  // namespace detail

template <class Reply>
class Future {
public:
  explicit Future(detail::AwaitReply await) : await_(std::move(await)) {}

  /// Blocks until the reply comes or the request's deadline passes.
  Result<Reply> get() const { return await_().and_then(detail::parse<Reply>); }

private:
  detail::AwaitReply await_;
};

/// An actor, wherever it now runs. It ends when the last copy of this goes.
template <class Signatures>
class ActorRef {
public:
  explicit ActorRef(std::shared_ptr<detail::Connection> connection)
      : connection_(std::move(connection)) {}

  /// Returns at once, unless too many requests already wait for this actor.
  template <class Request>
  auto request(const Request& message, Duration deadline = default_deadline) const {
    using Signature = detail::Find<Request, Signatures>;
    return Future<typename Signature::Reply>(connection_->send(
        detail::kind_of<Request>(), message.SerializeAsString(), Signature::repeatable, deadline));
  }

  [[nodiscard]] unsigned restarts() const { return connection_->restarts(); }
  /// What its `save` gave after the latest request that was answered, if it has that hook.
  [[nodiscard]] std::optional<std::string> saved_state() const {
    return connection_->saved_state();
  }

private:
  std::shared_ptr<detail::Connection> connection_;
};

/// Sends one request to all the actors at once, and returns their replies in the same order.
template <class Signatures, class Request,
          class Reply = typename detail::Find<Request, Signatures>::Reply>
std::vector<Result<Reply>> broadcast(const std::vector<ActorRef<Signatures>>& actors,
                                     const Request& message, Duration deadline = default_deadline) {
  std::vector<Future<Reply>> futures;
  futures.reserve(actors.size());
  for (const auto& actor : actors) {
    futures.push_back(actor.request(message, deadline));
  }
  std::vector<Result<Reply>> replies(futures.size());
  std::ranges::transform(futures, replies.begin(), &Future<Reply>::get);
  return replies;
}

/// A run's workers, as a driver sees them. Every call blocks, is safe from any thread, and fails
/// once the run is ending.
class ActorPool {
public:
  virtual ~ActorPool() = default;

  /// Waits until at least `count` workers are ready, and says how many are.
  virtual Result<std::size_t> wait_for_workers(std::size_t count,
                                               Duration deadline = default_deadline) = 0;

  /// Stores the driver's state, as its `save` gives it. A resumed run begins with `restore`.
  virtual Result<> checkpoint() = 0;

  /// Waits for a worker if there is none, and then for the actor's constructor.
  template <class Signatures>
  Result<ActorRef<Signatures>> spawn(const std::string& type,
                                     const google::protobuf::Message& params = NoParams(),
                                     const SpawnOptions& options = {}) {
    return ActorRef<Signatures>(TROUPE_TRY(connect(type, params, options)));
  }

  /// Starts an actor of `type` on every worker, sends them the items in batches, and calls `take`
  /// with each item's Result, in order. Items are read only as there is room for them.
  template <class Signatures, std::ranges::input_range Items, class Take>
  Result<> map_each(const std::string& type, const google::protobuf::Message& params, Items&& items,
                    Take take) {
    using Request = std::ranges::range_value_t<Items>;
    using Signature = detail::Find<Request, Signatures>;
    static_assert(Signature::repeatable,
                  "a mapped item may run twice, so mark its request Repeatable");
    auto next = [item = std::ranges::begin(items), end = std::ranges::end(items)]() mutable {
      std::optional<std::string> bytes;
      if (item != end) {
        bytes = (*item).SerializeAsString();
        ++item;
      }
      return bytes;
    };
    return run({type, &params, detail::kind_of<Request>(), std::ref(next),
                [&](const Result<std::string>& reply) {
                  take(reply.and_then(detail::parse<typename Signature::Reply>));
                }});
  }

  /// The same, with the Results in a vector.
  template <
      class Signatures, std::ranges::input_range Items,
      class Reply = typename detail::Find<std::ranges::range_value_t<Items>, Signatures>::Reply>
  Result<std::vector<Result<Reply>>> map(const std::string& type,
                                         const google::protobuf::Message& params, Items&& items) {
    std::vector<Result<Reply>> replies;
    TROUPE_TRY(map_each<Signatures>(
        type, params, items, [&](Result<Reply> reply) { replies.push_back(std::move(reply)); }));
    return replies;
  }

private:
  virtual Result<std::shared_ptr<detail::Connection>> connect(
      const std::string& type, const google::protobuf::Message& params,
      const SpawnOptions& options) = 0;
  virtual Result<> run(const detail::MapJob& job) = 0;
};

namespace detail {

class AnyDriver {
public:
  static constexpr std::string_view kind = "driver";

  virtual ~AnyDriver() = default;

  /// Constructs the user's class, which only the run's owner does.
  virtual Result<std::unique_ptr<google::protobuf::Message>> run(
      ActorPool& pool, const std::optional<std::string>& state) = 0;
  [[nodiscard]] virtual std::optional<std::string> save() const = 0;
};

template <class Message>
Result<std::unique_ptr<google::protobuf::Message>> boxed(Message message) {
  if constexpr (std::is_base_of_v<google::protobuf::Message, Message>) {
    return std::make_unique<Message>(std::move(message));
  } else {
    return boxed(TROUPE_TRY(std::move(message)));
  }
}

template <class T, class Params>
class TypedDriver final : public AnyDriver {
public:
  explicit TypedDriver(Params params) : params_(std::move(params)) {}

  Result<std::unique_ptr<google::protobuf::Message>> run(
      ActorPool& pool, const std::optional<std::string>& state) override {
    static_assert(
        requires(T& driver) { driver.run(pool); },
        "a driver needs `Report run(troupe::ActorPool&)`");
    T driver = construct<T>(params_);
    driver_ = &driver;
    if (state) {
      TROUPE_TRY(restore_state(driver, *state));
    }
    return boxed(driver.run(pool));
  }

  /// Only while `run` is under way.
  [[nodiscard]] std::optional<std::string> save() const override { return save_state(*driver_); }

private:
  Params params_;
  const T* driver_ = nullptr;
};

}  // namespace detail

/// Registers the class `T` for an experiment's `actor` section. Its `run(ActorPool&)` returns a
/// message, or a Result of one, which becomes the run's result.
template <class T, class Params = NoParams>
void add_driver(Registry& registry, std::string_view name) {
  registry.add<detail::AnyDriver, Params, detail::TypedDriver<T, Params>>(name);
}

}  // namespace troupe
