#include "actors/node/rank_channel.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <vector>

#include "actors/base/hash.hpp"

namespace troupe {

Result<std::string> RankChannel::open() {
  if (socket_) {
    return name_;
  }
  name_ = "troupe-" + to_hex(random_bytes(12));
  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  name_.copy(&address.sun_path[1], name_.size());
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name_.size());
  const int on = 1;
  Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket || ::setsockopt(socket.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0 ||
      ::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), size) != 0) {
    return system_failure("cannot create a socket");
  }
  socket_ = std::move(socket);
  return name_;
}

std::optional<std::string> RankChannel::receive() {
  static thread_local std::vector<char> buffer(65536);
  iovec content{buffer.data(), buffer.size()};
  // With no room for descriptors, the kernel closes any that are sent.
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control{};
  msghdr header = {&sender_, sizeof sender_, &content, 1, control.data(), control.size(), 0};
  const ssize_t size = ::recvmsg(socket_.get(), &header, MSG_CMSG_CLOEXEC);
  if (size < 0) {
    return std::nullopt;
  }
  sender_size_ = header.msg_namelen;
  ucred sender = {.pid = 0, .uid = static_cast<uid_t>(-1), .gid = 0};
  if (const cmsghdr* first = CMSG_FIRSTHDR(&header);
      first != nullptr && first->cmsg_type == SCM_CREDENTIALS) {
    std::memcpy(&sender, CMSG_DATA(first), sizeof sender);
  }
  return std::string(buffer.data(), sender.uid == ::getuid() ? size : 0);
}

void RankChannel::answer(std::string_view text, int descriptor) {
  std::string bytes(text);
  iovec content{bytes.data(), bytes.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof descriptor)> control{};
  msghdr header = {&sender_, sender_size_, &content, 1, control.data(), control.size(), 0};
  cmsghdr* rights = CMSG_FIRSTHDR(&header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof descriptor);
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  header.msg_controllen = descriptor < 0 ? 0 : control.size();
  ::sendmsg(socket_.get(), &header, MSG_NOSIGNAL);
}

}  // namespace troupe
