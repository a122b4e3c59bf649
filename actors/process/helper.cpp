#include "actors/process/helper.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "actors/net/sockets.hpp"
#include "actors/process/bundle.hpp"

namespace troupe {
namespace {

constexpr int parent_socket = 3;
constexpr std::size_t max_descriptors = 8;
constexpr std::uint32_t max_message_size = 1U << 30;

/// Room for the descriptors that travel with a message's length.
struct Envelope {
  explicit Envelope(std::uint32_t& size) : content{&size, sizeof size} {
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

Result<pid_t> start_copy(std::vector<std::string> arguments, int output, int socket) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  if (socket >= 0) {
    posix_spawn_file_actions_adddup2(&actions, socket, parent_socket);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, parent_socket + (socket >= 0 ? 1 : 0));
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);

  arguments.insert(arguments.begin(), "troupe");
  std::vector<char*> argv(arguments.size() + 1);
  std::ranges::transform(arguments, argv.begin(), [](std::string& word) { return word.data(); });
  pid_t pid = -1;
  const int error =
      ::posix_spawn(&pid, own_executable().c_str(), &actions, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    errno = error;
    return system_failure(fmt::format("cannot start `troupe {}`", arguments.at(1)));
  }
  return pid;
}

Result<Helper> start_helper(std::string_view role) {
  auto [ours, theirs] = TRY(socket_pair());
  // The parent's stdout may be promised to hold one JSON object.
  const pid_t pid = TRY(start_copy({std::string(role)}, STDERR_FILENO, theirs.get()));
  return Helper{.pid = pid, .socket = std::move(ours)};
}

Result<Fd> take_parent_socket() {
  struct stat status = {};
  if (::fstat(parent_socket, &status) != 0 || !S_ISSOCK(status.st_mode)) {
    return bad_input("this command is for Troupe's own use");
  }
  ::fcntl(parent_socket, F_SETFD, FD_CLOEXEC);
  // Otherwise process listings would show "exe".
  ::prctl(PR_SET_NAME, "troupe");
  return Fd(parent_socket);
}

bool send_message(int socket, const google::protobuf::MessageLite& message,
                  std::span<const int> descriptors) {
  return send_bytes(socket, message.SerializeAsString(), descriptors);
}

bool send_bytes(int socket, std::string bytes, std::span<const int> descriptors) {
  auto size = static_cast<std::uint32_t>(bytes.size());
  if (descriptors.size() > max_descriptors) {
    return false;
  }
  Envelope envelope(size);
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
  std::ranges::copy(std::as_bytes(descriptors), reinterpret_cast<std::byte*>(CMSG_DATA(rights)));
  envelope.header.msg_controllen = descriptors.empty() ? 0 : CMSG_SPACE(descriptors.size_bytes());
  return TEMP_FAILURE_RETRY(::sendmsg(socket, &envelope.header, MSG_NOSIGNAL)) == sizeof size &&
         transfer_all(bytes.data(), bytes.size(), [&](const char* data, std::size_t count) {
           return ::send(socket, data, count, MSG_NOSIGNAL);
         });
}

bool receive_message(int socket, google::protobuf::MessageLite& message,
                     std::vector<Fd>* descriptors) {
  std::uint32_t size = 0;
  Envelope envelope(size);
  if (TEMP_FAILURE_RETRY(::recvmsg(socket, &envelope.header, MSG_WAITALL | MSG_CMSG_CLOEXEC)) !=
          sizeof size ||
      size > max_message_size) {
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
  std::string bytes(size, '\0');
  return transfer_all(
             bytes.data(), size,
             [&](char* data, std::size_t count) { return ::recv(socket, data, count, 0); }) &&
         message.ParseFromString(bytes);
}

}  // namespace troupe
