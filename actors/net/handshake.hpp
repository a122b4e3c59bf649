#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "actors/net/connection.hpp"
#include "troupe/time.hpp"

namespace troupe {

/// A connection that may carry actors' messages.
struct Peer {
  Connection connection;
  /// The node id that it announced. Empty on a local socket.
  std::string node = {};
  /// If it is short of file descriptors, its limit on them. Else 0.
  std::uint64_t scarce_descriptors = 0;
};

/// What a TCP connection goes through before any actor hears from it: TLS, then a Hello each way.
class Handshake {
public:
  static constexpr Duration time_limit = 5s;

  Handshake(Connection connection, const std::string& own_node);

  /// Goes as far as it can without blocking, and says whether it is complete.
  Result<bool> advance();

  [[nodiscard]] int fd() const { return peer_.connection.fd(); }
  /// What to poll for before advancing again.
  [[nodiscard]] short poll_events() const;
  [[nodiscard]] Instant deadline() const { return deadline_; }

  Peer take() { return std::move(peer_); }

private:
  Connection::State exchange();
  [[nodiscard]] std::size_t missing_bytes() const;
  Result<> check_hello();

  Peer peer_;
  Instant deadline_ = Clock::now() + time_limit;
  Connection::State state_ = Connection::State::wants_read;
  bool authenticated_ = false;
  // Each Hello follows one byte that holds its length.
  std::string unsent_;
  std::string received_;
};

}  // namespace troupe
