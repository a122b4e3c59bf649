// How the class of an actor or a driver is constructed, saved and restored.
#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <type_traits>

#include "troupe/future.hpp"

namespace troupe::detail {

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

/// A class may leave out of its constructor whatever it has no use for.
template <class T, class Params, class... More>
T construct(Params& params, More&... more) {
  if constexpr (std::constructible_from<T, Params&, More&...>) {
    return T(params, more...);
  } else if constexpr (std::constructible_from<T, Params&>) {
    return T(params);
  } else if constexpr (std::constructible_from<T, More&...>) {
    return T(more...);
  } else {
    static_assert(std::default_initializable<T>,
                  "the constructor takes params, so name their type where the class is added");
    return T();
  }
}

}  // namespace troupe::detail
