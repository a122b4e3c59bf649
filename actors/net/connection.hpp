#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "actors/base/files.hpp"
#include "actors/net/cluster_key.hpp"

struct ssl_st;
struct ssl_ctx_st;

namespace troupe {

/// TLS 1.3 with the cluster key as its pre-shared key, and an ephemeral exchange on top. There are
/// no certificates, so nothing else can authenticate a peer.
class Tls {
public:
  enum class Side : std::uint8_t { client, server };

  static Result<std::shared_ptr<const Tls>> create(ClusterKey key, Side side);

  Tls(ClusterKey key, Side side);
  Tls(const Tls&) = delete;
  Tls& operator=(const Tls&) = delete;
  ~Tls();

  [[nodiscard]] const ClusterKey& key() const { return key_; }

private:
  friend class Connection;

  ClusterKey key_;
  Side side_;
  ssl_ctx_st* context_;
};

/// A non-blocking socket, with TLS on it unless it is a local one.
class Connection {
public:
  enum class State : std::uint8_t { ok, wants_read, wants_write, closed, refused };

  struct Io {
    State state;
    std::size_t bytes = 0;
  };

  explicit Connection(Fd socket, std::shared_ptr<const Tls> tls = nullptr);

  [[nodiscard]] int fd() const { return socket_.get(); }

  /// Advances the TLS handshake. `refused` means that the peer does not speak it with our key.
  State authenticate();
  Io read(std::span<char> buffer);
  Io write(std::span<const char> bytes);

  /// From now on TLS may take more from the socket than was asked for, which saves system calls.
  void read_ahead();
  /// Whether bytes that were read ahead are waiting. poll cannot see those.
  [[nodiscard]] bool has_buffered_input() const;

private:
  struct FreeSession {
    void operator()(ssl_st* session) const;
  };

  [[nodiscard]] State state_after(int result) const;

  Fd socket_;
  std::shared_ptr<const Tls> tls_;
  std::unique_ptr<ssl_st, FreeSession> session_;
};

}  // namespace troupe
