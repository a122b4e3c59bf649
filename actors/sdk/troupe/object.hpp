// Large values that actors share.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "troupe/error.hpp"

namespace troupe {

/// An object's content, mapped from its node's shared memory. It stays valid for as long as a copy
/// of this lives.
class View {
public:
  View() = default;
  View(std::string_view bytes, std::shared_ptr<const void> owner)
      : bytes_(bytes), owner_(std::move(owner)) {}

  [[nodiscard]] std::string_view bytes() const { return bytes_; }

  template <class T>
    requires std::is_trivially_copyable_v<T>
  [[nodiscard]] std::span<const T> as() const {
    return {reinterpret_cast<const T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }

private:
  std::string_view bytes_;
  std::shared_ptr<const void> owner_;
};

namespace detail {

class ObjectHandle {
public:
  virtual ~ObjectHandle() = default;
  [[nodiscard]] virtual std::string id() const = 0;
  [[nodiscard]] virtual Result<View> get() const = 0;
};

}  // namespace detail

/// A reference to bytes that never change. The run owns them, until the last reference is gone.
class Object {
public:
  explicit Object(std::shared_ptr<const detail::ObjectHandle> handle)
      : handle_(std::move(handle)) {}

  /// Text to put in a message, a saved state or another object, where it counts as a reference.
  /// `ActorPool::object` turns it back.
  [[nodiscard]] std::string id() const { return handle_->id(); }
  /// Blocks while the object is brought to this node, unless it is here.
  Result<View> get() const { return handle_->get(); }

private:
  std::shared_ptr<const detail::ObjectHandle> handle_;
};

}  // namespace troupe
