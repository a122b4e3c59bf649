#include "actors/net/frames.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

namespace troupe {
namespace {

constexpr std::size_t max_descriptors = 8;

/// Room for the descriptors that travel with a frame's length.
struct Envelope {
  Envelope(void* bytes, std::size_t size) : content{bytes, size} {
    header.msg_iov = &content;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  iovec content;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(max_descriptors * sizeof(int))> control{};
  msghdr header = {};
};

template <class Transfer>
bool transfer_all(char* bytes, std::size_t size, Transfer transfer) {
  while (size > 0) {
    const ssize_t count = TEMP_FAILURE_RETRY(transfer(bytes, size));
    if (count <= 0) {
      return false;
    }
    bytes += count;
    size -= static_cast<std::size_t>(count);
  }
  return true;
}

}  // namespace

bool send_frame(int socket, std::string_view bytes, std::span<const int> descriptors) {
  if (descriptors.size() > max_descriptors || bytes.size() > largest_frame) {
    return false;
  }
  const auto size = static_cast<std::uint32_t>(bytes.size());
  std::string frame(reinterpret_cast<const char*>(&size), sizeof size);
  frame += bytes;
  Envelope envelope(frame.data(), frame.size());
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
  std::ranges::copy(std::as_bytes(descriptors), reinterpret_cast<std::byte*>(CMSG_DATA(rights)));
  envelope.header.msg_controllen = descriptors.empty() ? 0 : CMSG_SPACE(descriptors.size_bytes());
  const ssize_t sent = TEMP_FAILURE_RETRY(::sendmsg(socket, &envelope.header, MSG_NOSIGNAL));
  return sent > 0 && transfer_all(frame.data() + sent, frame.size() - sent,
                                  [&](const char* data, std::size_t count) {
                                    return ::send(socket, data, count, MSG_NOSIGNAL);
                                  });
}

bool send_message(int socket, const google::protobuf::MessageLite& message,
                  std::span<const int> descriptors) {
  return send_frame(socket, message.SerializeAsString(), descriptors);
}

bool receive_message(int socket, google::protobuf::MessageLite& message,
                     std::vector<Fd>* descriptors) {
  std::string bytes;
  return receive_frame(socket, bytes, descriptors) && message.ParseFromString(bytes);
}

bool receive_frame(int socket, std::string& bytes, std::vector<Fd>* descriptors) {
  std::uint32_t size = 0;
  Envelope envelope(&size, sizeof size);
  if (TEMP_FAILURE_RETRY(::recvmsg(socket, &envelope.header, MSG_WAITALL | MSG_CMSG_CLOEXEC)) !=
          sizeof size ||
      size > largest_frame) {
    return false;
  }
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header)) {
    for (std::size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
      int received = -1;
      std::memcpy(&received, CMSG_DATA(rights) + at, sizeof received);
      if (Fd owned(received); descriptors != nullptr) {
        descriptors->push_back(std::move(owned));
      }
    }
  }
  bytes.resize(size);
  return transfer_all(bytes.data(), size, [&](char* data, std::size_t count) {
    return ::recv(socket, data, count, 0);
  });
}

}  // namespace troupe
