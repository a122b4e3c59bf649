#pragma once

#include <fmt/core.h>

#ifndef TL_EXPECTED_HPP
namespace tl {
// Declared before the library defines it, so that ignoring a Result draws a warning.
template <class T, class E>
class [[nodiscard]] expected;
}  // namespace tl
#endif

#include <tl/expected.hpp>

#include <cstdint>
#include <exception>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace troupe {

/// What a caller can do about an error.
enum class Fault : std::uint8_t {
  failed = 1,   ///< Nothing; report it.
  bad_input,    ///< The user must change something, and nothing was started.
  lost,         ///< Something crashed or timed out; the same work may succeed on another try.
  unreachable,  ///< The peer did not answer in time, or is gone.
  rejected,     ///< The peer answered, and will not have us.
};

struct Error {
  Fault fault = Fault::failed;
  /// One line that names the cause.
  std::string message;
  /// Further lines, such as a traceback.
  std::string detail = {};
  /// The setting at fault, relative to whatever was being read.
  std::string key = {};

  /// The message and the detail, as a person should see them.
  [[nodiscard]] std::string text() const {
    return detail.empty() ? message : message + '\n' + detail;
  }
};

}  // namespace troupe

/// The library's own version for `void` has no `value`.
template <>
class [[nodiscard]] tl::expected<void, troupe::Error> {
public:
  using value_type = void;
  using error_type = troupe::Error;

  expected() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  expected(unexpected<error_type> failure) : error_(std::move(failure.value())) {}
  expected(unexpect_t /*tag*/, error_type error) : error_(std::move(error)) {}

  [[nodiscard]] bool has_value() const { return !error_; }
  explicit operator bool() const { return !error_; }
  // NOLINTBEGIN(bugprone-unchecked-optional-access): as with any Result, the caller checks first.
  error_type& error() { return *error_; }
  [[nodiscard]] const error_type& error() const { return *error_; }
  // NOLINTEND(bugprone-unchecked-optional-access)

  /// Throws the error, if there is one.
  void value() const {
    if (error_) {
      throw bad_expected_access<error_type>(*error_);
    }
  }

  template <class Next>
  std::invoke_result_t<Next> and_then(Next&& next) const {
    return error_ ? unexpected(*error_) : std::forward<Next>(next)();
  }

  template <class Next>
  expected<std::decay_t<std::invoke_result_t<Next>>, error_type> map(Next&& next) const {
    if (error_) {
      return unexpected(*error_);
    }
    if constexpr (std::is_void_v<std::invoke_result_t<Next>>) {
      return std::forward<Next>(next)(), expected();
    } else {
      return std::forward<Next>(next)();
    }
  }

private:
  std::optional<error_type> error_;
};

namespace troupe {

template <class T = void>
using Result = tl::expected<T, Error>;
using Failure = tl::unexpected<Error>;

template <class... Args>
Failure fail(Fault fault, fmt::format_string<Args...> format, Args&&... args) {
  return Failure(Error{fault, fmt::format(format, std::forward<Args>(args)...)});
}

template <class... Args>
Failure fail(fmt::format_string<Args...> format, Args&&... args) {
  return fail(Fault::failed, format, std::forward<Args>(args)...);
}

template <class... Args>
Failure bad_input(fmt::format_string<Args...> format, Args&&... args) {
  return fail(Fault::bad_input, format, std::forward<Args>(args)...);
}

/// Bad input in the setting `key`, so that whoever read the file can point at its line.
template <class... Args>
Failure bad_setting(std::string key, fmt::format_string<Args...> format, Args&&... args) {
  Failure failure = bad_input(format, std::forward<Args>(args)...);
  failure.value().key = std::move(key);
  return failure;
}

/// "WHAT: reason", where the reason comes from errno.
Failure system_failure(std::string_view what);

/// Calls a function that returns a Result, and turns whatever it throws into an error.
template <class Function>
std::invoke_result_t<Function&> without_throwing(Function&& function) {
  try {
    return std::forward<Function>(function)();
  } catch (const tl::bad_expected_access<Error>& unchecked) {
    return Failure(unchecked.error());
  } catch (const std::bad_alloc&) {
    return fail("out of memory");
  } catch (const std::exception& exception) {
    return fail("{}", exception.what());
  } catch (...) {
    return fail("something was thrown that is not a std::exception");
  }
}

namespace detail {

template <class T>
T take_value(Result<T>& result) {
  if constexpr (!std::is_void_v<T>) {
    return std::move(*result);
  }
}

}  // namespace detail
}  // namespace troupe

/// Yields the value of a Result, or returns its error from the enclosing function.
#define TROUPE_TRY(...) TROUPE_TRY_NUMBERED(__COUNTER__, __VA_ARGS__)
#define TROUPE_TRY_NUMBERED(number, ...) TROUPE_TRY_NAMED(number, __VA_ARGS__)
#define TROUPE_TRY_NAMED(number, ...)                              \
  __extension__({                                                  \
    auto tried_##number = (__VA_ARGS__);                           \
    if (!tried_##number) {                                         \
      return ::troupe::Failure(std::move(tried_##number.error())); \
    }                                                              \
    ::troupe::detail::take_value(tried_##number);                  \
  })

#ifdef TROUPE_OWN_SOURCE
#define TRY TROUPE_TRY
#endif
