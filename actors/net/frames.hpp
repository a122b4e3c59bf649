#pragma once

// How processes on one machine talk over a Unix stream socket. A frame is a 4-byte length and then
// that many bytes: Protobuf between copies of this program, and JSON for Python. Descriptors travel
// with the length.

#include <google/protobuf/message_lite.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "actors/base/files.hpp"

namespace troupe {

inline constexpr std::uint32_t largest_frame = 1U << 30;

/// False if the other end is gone.
bool send_frame(int socket, std::string_view bytes, std::span<const int> descriptors = {});
bool send_message(int socket, const google::protobuf::MessageLite& message,
                  std::span<const int> descriptors = {});

/// Blocks for the next message and reads no further. False if the other end is gone.
bool receive_frame(int socket, std::string& bytes, std::vector<Fd>* descriptors = nullptr);
bool receive_message(int socket, google::protobuf::MessageLite& message,
                     std::vector<Fd>* descriptors = nullptr);

}  // namespace troupe
