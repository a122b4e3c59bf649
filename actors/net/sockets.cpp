#include "actors/net/sockets.hpp"

#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <algorithm>
#include <cerrno>
#include <memory>
#include <system_error>

#include "actors/base/hash.hpp"

namespace troupe {
namespace {

void enable(int socket, int level, int option) {
  const int on = 1;
  ::setsockopt(socket, level, option, &on, sizeof on);
}

/// The first socket, among those that the name resolves to, that `prepare` accepts.
template <class Prepare>
Result<Fd> first_socket(const Address& address, Prepare prepare) {
  addrinfo hints = {};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICSERV;
  addrinfo* found = nullptr;
  const int status =
      ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
  if (status != 0) {
    return fail(Fault::unreachable, "{}", ::gai_strerror(status));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(found, ::freeaddrinfo);
  int error = 0;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    Fd socket(::socket(entry->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (socket && prepare(socket.get(), *entry)) {
      return socket;
    }
    error = errno;
  }
  return fail(Fault::unreachable, "{}", std::generic_category().message(error));
}

Address address_of(int socket, int (*query)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage = {};
  socklen_t size = sizeof storage;
  auto* generic = reinterpret_cast<sockaddr*>(&storage);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (query(socket, generic, &size) != 0 ||
      ::getnameinfo(generic, size, host.data(), host.size(), port.data(), port.size(),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {"unknown", 0};
  }
  return {host.data(), static_cast<std::uint16_t>(std::stoi(port.data()))};
}

}  // namespace

Result<Fd> listen_on(const Address& address, std::string_view advice) {
  auto socket = first_socket(address, [](int fd, const addrinfo& entry) {
    enable(fd, SOL_SOCKET, SO_REUSEADDR);
    return ::bind(fd, entry.ai_addr, entry.ai_addrlen) == 0 && ::listen(fd, SOMAXCONN) == 0;
  });
  if (!socket) {
    return bad_input("cannot listen on {}: {}; {}", address.text(), socket.error().message, advice);
  }
  return socket;
}

Result<Fd> connect_to(const Address& address, Duration limit) {
  return first_socket(address, [limit](int fd, const addrinfo& entry) {
    if (::connect(fd, entry.ai_addr, entry.ai_addrlen) != 0 && errno != EINPROGRESS) {
      return false;
    }
    int error = ETIMEDOUT;
    socklen_t size = sizeof error;
    if (wait_for(fd, POLLOUT, Clock::now() + limit)) {
      ::getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size);
    }
    // Dialling a free loopback port can connect a socket to itself.
    if (error == 0 && local_address(fd).text() == remote_address(fd).text()) {
      error = ECONNREFUSED;
    }
    send_without_delay(fd);
    errno = error;
    return error == 0;
  });
}

Result<std::pair<Fd, std::uint16_t>> reserve_port(std::uint16_t wanted) {
  Fd socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address = {};
  address.sin_family = AF_INET;
  address.sin_port = htons(wanted);
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (wanted != 0) {
    enable(socket.get(), SOL_SOCKET, SO_REUSEADDR);
  }
  if (::bind(socket.get(), generic, size) != 0 ||
      ::getsockname(socket.get(), generic, &size) != 0) {
    return wanted != 0 ? reserve_port(0) : system_failure("cannot find a free port");
  }
  return std::pair(std::move(socket), ntohs(address.sin_port));
}

std::vector<std::string> interface_addresses(bool with_ipv6) {
  std::vector<std::string> found;
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) {
    return found;
  }
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      std::array<char, NI_MAXHOST> host{};
      if (entry->ifa_addr != nullptr && entry->ifa_addr->sa_family == family &&
          (family == AF_INET || with_ipv6) &&
          (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP &&
          ::getnameinfo(entry->ifa_addr,
                        family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6), host.data(),
                        host.size(), nullptr, 0, NI_NUMERICHOST) == 0 &&
          !std::string_view(host.data()).starts_with("fe80:")) {
        found.emplace_back(host.data());
      }
    }
  }
  ::freeifaddrs(first);
  return found;
}

bool is_this_machine(const std::string& host) {
  return first_socket({host, 0},
                      [](int fd, const addrinfo& entry) {
                        return ::bind(fd, entry.ai_addr, entry.ai_addrlen) == 0;
                      })
      .has_value();
}

Result<std::array<Fd, 2>> socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return system_failure("cannot create a socket pair");
  }
  return std::array{Fd(ends[0]), Fd(ends[1])};
}

namespace {

/// Calls `bind` or `connect` with the name, in the kernel's abstract namespace.
bool use_name(const auto& call, const Fd& socket, const std::string& name) {
  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  const std::size_t size = 1 + name.copy(&address.sun_path[1], LocalSocket::name_size);
  return socket && call(socket.get(), reinterpret_cast<sockaddr*>(&address),
                        static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + size)) == 0;
}

}  // namespace

Result<LocalSocket> listen_locally(const std::string& name) {
  LocalSocket local{Fd(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)),
                    name.empty() ? "troupe-" + to_hex(random_bytes(12)) : name};
  if (!use_name(::bind, local.fd, local.name) || ::listen(local.fd.get(), SOMAXCONN) != 0) {
    return system_failure("cannot create a socket");
  }
  return local;
}

Result<Fd> connect_locally(const std::string& name) {
  // Without blocking, in case the other process is frozen and its queue is full.
  Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!use_name(::connect, socket, name) || !is_own_user(socket.get())) {
    return fail(Fault::unreachable, "the process that it asks for is not there");
  }
  ::fcntl(socket.get(), F_SETFL, 0);
  return socket;
}

bool is_own_user(int socket) {
  ucred peer = {};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

bool peer_is_traced(int socket) {
  ucred peer = {};
  socklen_t size = sizeof peer;
  ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  const Result<std::string> status = read_file(fmt::format("/proc/{}/status", peer.pid), 1 << 20);
  return status && status->find("\nTracerPid:\t0\n") == std::string::npos;
}

Address local_address(int socket) { return address_of(socket, ::getsockname); }

Address remote_address(int socket) { return address_of(socket, ::getpeername); }

void send_without_delay(int socket) { enable(socket, IPPROTO_TCP, TCP_NODELAY); }

int milliseconds_until(Instant deadline) {
  const Duration left = std::clamp<Duration>(deadline - Clock::now(), 0s, 1h);
  return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count());
}

bool wait_for(int fd, short events, Instant deadline) {
  pollfd entry = {.fd = fd, .events = events, .revents = 0};
  while (::poll(&entry, 1, milliseconds_until(deadline)) <= 0) {
    if (Clock::now() >= deadline) {
      return false;
    }
  }
  return true;
}

}  // namespace troupe
