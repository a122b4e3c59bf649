#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "actors/base/files.hpp"
#include "actors/net/address.hpp"
#include "troupe/time.hpp"

namespace troupe {

/// An error ends with `advice`.
Result<Fd> listen_on(const Address& address,
                     std::string_view advice = "choose another address with --listen");
Result<Fd> connect_to(const Address& address, Duration limit);
/// A socket that is bound to `wanted` if that is free, or else to any free port. It does not
/// listen.
Result<std::pair<Fd, std::uint16_t>> reserve_port(std::uint16_t wanted);
/// Those of its interfaces that are up, less loopback and link-local ones. IPv4 comes first.
std::vector<std::string> interface_addresses(bool with_ipv6);
/// Whether the name or address is one of this machine's.
bool is_this_machine(const std::string& host);
Result<std::array<Fd, 2>> socket_pair();

/// A listening Unix socket that has a random name and no file. Accepting from it does not block.
struct LocalSocket {
  static constexpr std::size_t name_size = 31;

  Fd fd;
  std::string name;
};

/// With `name`, it fails if another socket has that.
Result<LocalSocket> listen_locally(const std::string& name = "");
/// Fails unless whoever listens there is this same user.
Result<Fd> connect_locally(const std::string& name);
/// Anyone on the machine can connect to a LocalSocket, so check each connection with this.
bool is_own_user(int socket);
/// Whether a debugger is attached to the process at the other end of a local socket.
bool peer_is_traced(int socket);

Address local_address(int socket);
Address remote_address(int socket);

/// Small messages leave at once instead of waiting to fill a packet.
void send_without_delay(int socket);

/// A timeout for poll that does not end before `deadline`.
int milliseconds_until(Instant deadline);

/// Waits for one of poll's `events`. False if the deadline came first.
bool wait_for(int fd, short events, Instant deadline);

}  // namespace troupe
