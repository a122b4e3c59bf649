#pragma once

#include <string>

#include "actors/net/listener.hpp"
#include "actors/net/sockets.hpp"
#include "messages/actors.pb.h"

namespace troupe {

/// Dials another process of the cluster, and blocks meanwhile. `coordinator` is how this machine
/// reaches the coordinator's, whose port hands connections over to the processes there.
inline Result<Peer> dial_peer(const pb::PeerAddress& peer, const pb::PeerAddress& coordinator,
                              const std::string& own_node) {
  Result<Peer> local = dial_locally(peer.socket());
  const pb::PeerAddress& port = peer.address().empty() ? coordinator : peer;
  if (local || port.address().empty() || peer.socket().empty()) {
    return local;
  }
  return dial(TRY(Address::parse(port.address())), {port.key()}, own_node,
              peer.address().empty() ? peer.socket() : "");
}

/// Listens on a free port of `host` for those who have the cluster's key, and notes that in `own`.
inline Result<std::unique_ptr<Listener>> listen_for_peers(
    const std::string& host, const std::string& key, pb::PeerAddress& own,
    const std::function<std::unique_ptr<Listener>(Fd, std::shared_ptr<const Tls>)>& listen) {
  Fd socket = TRY(listen_on({host, 0}, "give the node another --address"));
  auto tls = TRY(Tls::create({key}, Tls::Side::server));
  own.set_address(Address{host, local_address(socket.get()).port}.text());
  own.set_key(key);
  return listen(std::move(socket), std::move(tls));
}

}  // namespace troupe
