#pragma once

#include <cstddef>
#include <string_view>

#include "actors/base/text.hpp"
#include "troupe/error.hpp"

namespace troupe {

// A batch stops growing at the first size, so with one more message and a state it fits in a frame.
inline constexpr std::size_t calls_batch_size = std::size_t{1} << 20;
inline constexpr std::size_t max_user_message_size = std::size_t{4} << 20;

/// The same on every pool, so that code that works on threads works on a cluster.
inline Result<> check_message_size(std::string_view what, std::size_t size) {
  if (size > max_user_message_size) {
    return fail("{} takes {}; the limit is {}", what, format_bytes(size),
                format_bytes(max_user_message_size));
  }
  return {};
}

}  // namespace troupe
