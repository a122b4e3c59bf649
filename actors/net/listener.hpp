#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "actors/net/address.hpp"
#include "actors/net/handshake.hpp"
#include "troupe/workplace.hpp"

namespace troupe {

/// Accepts connections and sees their handshakes through, on a thread of its own. Whatever a
/// stranger sends or withholds costs a bounded amount here, and never reaches the actors' links.
///
/// A caller over TCP may begin by naming another process's local socket. Its connection is then
/// handed to the listener of that socket, with the key that it must prove there.
class Listener {
public:
  /// `tls` is null for a local socket.
  Listener(Fd socket, std::shared_ptr<const Tls> tls, std::string own_node,
           std::function<void(Peer)> on_peer);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

private:
  struct Caller {
    /// Until its first bytes have said what it wants.
    Fd socket;
    Address address;
    std::optional<Handshake> handshake = {};
    Instant deadline = Clock::now() + Handshake::time_limit;
  };

  void run();
  void accept_callers();
  /// Whether another connection over TCP would leave this process enough file descriptors.
  bool make_room();
  void pause();
  /// Advances the caller's handshake. Returns whether that has ended, in success or in failure.
  bool serve(Caller& caller);
  /// These two read the first bytes, and either begin the handshake or deal with the caller.
  Result<> greet_remote(Caller& caller);
  Result<> greet_local(Caller& caller);
  void note_refusal(const Address& address, const std::string& reason);

  Fd socket_;
  std::shared_ptr<const Tls> tls_;
  std::string own_node_;
  std::function<void(Peer)> on_peer_;
  std::list<Caller> callers_;
  /// Until then, new callers wait in the kernel's queue.
  Instant paused_until_;
  Instant shortage_told_;
  Instant quiet_until_;
  std::size_t refusals_logged_ = 0;
  Cancellation stop_;
  std::thread thread_;
};

/// Connects and completes the handshake, blocking meanwhile. With `local_socket`, the other end is
/// the process on that machine that listens there.
Result<Peer> dial(const Address& address, const ClusterKey& key, const std::string& own_node,
                  const std::string& local_socket = "");
Result<Peer> dial_locally(const std::string& local_socket);

}  // namespace troupe
