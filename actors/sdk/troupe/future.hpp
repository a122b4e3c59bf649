// Results that come later.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "troupe/error.hpp"
#include "troupe/time.hpp"

namespace troupe {

template <class T = void>
class Future;

namespace detail {

/// The untyped side of a future.
class Outcome {
public:
  /// Returns an outcome to wait for next, or null.
  using Step = std::function<std::shared_ptr<Outcome>()>;

  virtual ~Outcome() = default;
  [[nodiscard]] virtual bool ready() const = 0;
  virtual Result<std::string> wait() = 0;
  virtual void cancel() = 0;
  /// Runs `step` once this is ready. What it returns is ready after that.
  virtual std::shared_ptr<Outcome> then(Step step) = 0;
};

Result<std::size_t> wait_any(const std::vector<std::shared_ptr<Outcome>>& outcomes, Duration limit);

template <class Message>
Result<Message> parse(std::string_view bytes) {
  if constexpr (std::is_void_v<Message>) {
    return {};
  } else {
    Message message;
    if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
      return fail(
          "a message of type {} is damaged, or has a `string` that is not UTF-8; use `bytes` for "
          "that",
          Message::descriptor()->full_name());
    }
    return message;
  }
}

/// `T`, for a function that returns a `T`, a `Result<T>` or a `Future<T>`.
template <class T>
struct ValueOf : std::type_identity<T> {};
template <class T>
struct ValueOf<Result<T>> : std::type_identity<T> {};
template <class T>
struct ValueOf<Future<T>> : std::type_identity<T> {};

}  // namespace detail

/// A reply, or anything else that comes later. Copies share it, and any thread may use it.
template <class T>
class Future {
public:
  using Decode = std::function<Result<T>(std::string_view)>;

  explicit Future(std::shared_ptr<detail::Outcome> outcome, Decode decode = detail::parse<T>)
      : outcome_(std::move(outcome)), decode_(std::move(decode)) {}

  /// Blocks until the result comes or the request's deadline passes.
  Result<T> get() const { return outcome_->wait().and_then(decode_); }
  [[nodiscard]] bool ready() const { return outcome_->ready(); }
  /// Makes it fail now, unless it is ready. A request that is still in its mailbox never runs.
  void cancel() const { outcome_->cancel(); }

  /// Calls `next` with the Result, and returns a future of what that returns: a value, a Result or
  /// a future. Within an actor, `next` takes its turn like a handler, and may use the actor's
  /// state.
  template <class Next, class Returned = std::invoke_result_t<Next&, Result<T>>,
            class U = typename detail::ValueOf<Returned>::type>
  Future<U> then(Next next) const {
    constexpr bool chains = std::is_same_v<Returned, Future<U>>;
    const auto box =
        std::make_shared<std::optional<std::conditional_t<chains, Returned, Result<U>>>>();
    auto step = [self = *this, next = std::move(next),
                 box]() mutable -> std::shared_ptr<detail::Outcome> {
      if constexpr (chains) {
        return box->emplace(next(self.get())).outcome();
      } else if constexpr (std::is_void_v<Returned>) {
        next(self.get());
        box->emplace();
      } else {
        box->emplace(next(self.get()));
      }
      return nullptr;
    };
    return Future<U>(outcome_->then(std::move(step)), [box](std::string_view) -> Result<U> {
      if constexpr (chains) {
        return box->value().get();
      } else {
        return box->value();
      }
    });
  }

  [[nodiscard]] const std::shared_ptr<detail::Outcome>& outcome() const { return outcome_; }

private:
  std::shared_ptr<detail::Outcome> outcome_;
  Decode decode_;
};

/// Blocks until one of the futures is ready, and returns its place in the range.
template <std::ranges::input_range Futures>
Result<std::size_t> wait_any(const Futures& futures, Duration limit = Duration::max()) {
  std::vector<std::shared_ptr<detail::Outcome>> outcomes;
  std::ranges::transform(futures, std::back_inserter(outcomes),
                         [](const auto& future) { return future.outcome(); });
  return detail::wait_any(outcomes, limit);
}

/// Blocks for all of the futures, and returns their values in order, or the first error.
template <class T>
auto get_all(const std::vector<Future<T>>& futures)
    -> Result<std::conditional_t<std::is_void_v<T>, void, std::vector<T>>> {
  if constexpr (std::is_void_v<T>) {
    for (const Future<T>& future : futures) {
      TROUPE_TRY(future.get());
    }
    return {};
  } else {
    std::vector<T> values;
    values.reserve(futures.size());
    for (const Future<T>& future : futures) {
      values.push_back(TROUPE_TRY(future.get()));
    }
    return values;
  }
}

}  // namespace troupe
