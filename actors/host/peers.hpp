#pragma once

#include <functional>
#include <map>
#include <set>

#include "actors/host/site.hpp"
#include "actors/host/stream.hpp"
#include "actors/runtime/actor.hpp"

namespace troupe {

/// Carries a host's letters to and from other hosts. It runs inside the host's actor.
///
/// Every host has a link to the main host. Two others arrange a direct link through that when they
/// first need one. If neither can dial the other, the main host relays their envelopes.
class Peers {
public:
  struct Events {
    std::function<void(HostId, pb::Letter&)> letter;
    /// Only in the main host: a guest's link has ended.
    std::function<void(HostId)> guest_left;
    /// Something is waiting to be sent.
    std::function<void()> changed;
  };

  Peers(Actor<ActorHost>& self, HostSite& site, Events events)
      : self_(self), site_(site), events_(std::move(events)) {}

  /// A worker's host learns this from its first envelope.
  void set_own_id(HostId id) { own_ = id; }
  [[nodiscard]] std::optional<HostId> own_id() const { return own_; }

  /// For the links that hosts do not make themselves: those to and from the main host.
  void add_link(HostId host, const Addressee& link);
  void remove(HostId host);

  /// Unless it is `urgent`, the letter may wait for others until a flush of `all`.
  void post(HostId to, pb::Letter letter, bool urgent);
  void receive(pb::Envelope& envelope, const Addressee& sender);
  /// Returns whether letters are still being held back.
  bool flush(bool all);
  void tick();

private:
  enum class Route : std::uint8_t { none, invited, dialling, direct, relayed };

  struct Other {
    Stream stream;
    pb::Mail mail;
    std::size_t mail_size = 0;
    bool urgent = false;
    Route route = Route::none;
    Instant route_since;
    Addressee link;
  };

  void seal(Other& other);
  void send(HostId to, const Other& other, pb::Envelope envelope);
  void set_route(HostId host, Route route, const Addressee& link = {});
  void invite(HostId host, std::uint32_t turn);
  void take_invitation(HostId from, const pb::Invitation& invitation);

  Actor<ActorHost>& self_;
  HostSite& site_;
  Events events_;
  std::optional<HostId> own_;
  std::map<HostId, Other> others_;
  /// Those that may have something to send.
  std::set<HostId> unflushed_;
  std::set<HostId> gone_;
};

}  // namespace troupe
