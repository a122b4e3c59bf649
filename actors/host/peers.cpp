#include "actors/host/peers.hpp"

#include <algorithm>

#include "actors/net/handshake.hpp"

namespace troupe {
namespace {

constexpr int most_letters_held = 256;
/// Long enough for both hosts to have tried dialling.
constexpr Duration meeting_limit = 4 * Handshake::time_limit + 2s;
constexpr std::uint32_t last_turn = 3;

}  // namespace

void Peers::add_link(HostId host, const Addressee& link) {
  Other& other = others_[host];
  other.route = Route::direct;
  other.link = link;
}

void Peers::remove(HostId host) {
  gone_.insert(host);
  others_.erase(host);
}

void Peers::post(HostId to, pb::Letter letter, bool urgent) {
  if (gone_.contains(to)) {
    return;
  }
  Other& other = others_[to];
  other.mail_size += letter.ByteSizeLong();
  *other.mail.add_letters() = std::move(letter);
  other.urgent |= urgent;
  if (other.mail.letters_size() >= most_letters_held || other.mail_size >= Stream::piece_size / 4) {
    seal(other);
  }
  unflushed_.insert(to);
}

void Peers::seal(Other& other) {
  if (!other.mail.letters().empty()) {
    other.stream.add(other.mail.SerializeAsString());
    other.mail.Clear();
  }
  other.mail_size = 0;
  other.urgent = false;
}

bool Peers::flush(bool all) {
  // The main host comes first, and so hears of a reference no later than its receiver does.
  std::erase_if(unflushed_, [&](HostId host) {
    const auto found = others_.find(host);
    if (found == others_.end()) {
      return true;
    }
    Other& other = found->second;
    if (all || other.urgent) {
      seal(other);
    }
    if (other.route == Route::none && other.stream.has_undelivered() && own_ != main_host) {
      invite(host, 1);
    }
    while (other.route == Route::direct || other.route == Route::relayed) {
      std::optional<pb::Envelope> envelope = other.stream.next();
      if (!envelope) {
        break;
      }
      send(host, other, std::move(*envelope));
    }
    return other.mail.letters().empty();
  });
  return !unflushed_.empty();
}

void Peers::send(HostId to, const Other& other, pb::Envelope envelope) {
  envelope.set_from(own_.value_or(main_host));
  envelope.set_to(to);
  self_.send(other.route == Route::direct ? other.link : others_[main_host].link,
             std::move(envelope));
}

void Peers::receive(pb::Envelope& envelope, const Addressee& sender) {
  const HostId from = envelope.from();
  own_ = own_.value_or(envelope.to());
  if (gone_.contains(from)) {
    return;
  }
  if (own_ == main_host && (from & guest_bit) != 0 && !others_.contains(from)) {
    add_link(from, sender);
    self_.watch(sender, [this, from](const Error&) { events_.guest_left(from); });
  } else if (own_ != main_host && !others_[main_host].link &&
             (from == main_host || envelope.relayed())) {
    add_link(main_host, sender);
  }
  if (envelope.to() != own_) {
    if (const auto to = others_.find(envelope.to()); to != others_.end() && own_ == main_host) {
      envelope.set_relayed(true);
      self_.send(to->second.link, std::move(envelope));
    }
    return;
  }
  if (pb::Invitation invitation; !envelope.invitation().empty()) {
    invitation.ParseFromString(envelope.invitation()) ? take_invitation(from, invitation) : void();
    return;
  }
  if (own_ != main_host && from != main_host && others_[from].route != Route::direct) {
    envelope.relayed() ? set_route(from, Route::relayed) : set_route(from, Route::direct, sender);
  }
  Other& other = others_[from];
  // What was held back for a reply to come may now go.
  other.urgent = true;
  unflushed_.insert(from);
  pb::Mail mail;
  if (const auto bytes = other.stream.accept(envelope); bytes && mail.ParseFromString(*bytes)) {
    for (pb::Letter& letter : *mail.mutable_letters()) {
      events_.letter(from, letter);
    }
  }
}

void Peers::tick() {
  for (auto& [host, other] : others_) {
    other.stream.tick();
    unflushed_.insert(host);
    if ((other.route == Route::invited || other.route == Route::dialling) &&
        self_.now() - other.route_since > meeting_limit) {
      set_route(host, Route::relayed);
    }
  }
}

// ---- Making direct links

void Peers::set_route(HostId host, Route route, const Addressee& link) {
  const auto found = others_.find(host);
  if (found == others_.end() || (found->second.route == route && found->second.link == link)) {
    return;
  }
  Other& other = found->second;
  other.route = route;
  other.route_since = self_.now();
  other.link = link;
  other.stream.rewind();
  unflushed_.insert(host);
  if (route == Route::direct) {
    self_.watch(link, [this, host, link](const Error&) {
      if (others_.contains(host) && others_.at(host).link == link) {
        set_route(host, Route::none);
        events_.changed();
      }
    });
  } else if (route == Route::relayed) {
    pb::Letter letter;
    letter.set_relayed(host);
    post(main_host, std::move(letter), true);
  }
}

void Peers::invite(HostId host, std::uint32_t turn) {
  pb::Invitation invitation;
  invitation.set_turn(turn);
  *invitation.mutable_address() = site_.listen(self_.handle());
  set_route(host, turn == last_turn ? Route::relayed : Route::invited);
  pb::Envelope envelope;
  envelope.set_invitation(invitation.SerializeAsString());
  send(host, others_.at(host), std::move(envelope));
}

void Peers::take_invitation(HostId from, const pb::Invitation& invitation) {
  const Route route = others_[from].route;
  const std::uint32_t turn = invitation.turn();
  // If each has invited the other, only one may dial: CAF would drop one link at each end.
  if (route == Route::dialling || (turn == 1 && route == Route::invited && own_ > from)) {
    return;
  }
  if (turn >= last_turn) {
    set_route(from, Route::relayed);
    return;
  }
  set_route(from, Route::dialling);
  site_.dial(invitation.address(), [this, from, turn, self = caf::strong_actor_ptr(self_.ctrl())](
                                       const Result<caf::actor>& reached) {
    post_to(self, [=, this] {
      if (others_.contains(from) && others_.at(from).route != Route::direct) {
        reached ? set_route(from, Route::direct, caf::actor_cast<Addressee>(*reached))
                : invite(from, turn + 1);
        events_.changed();
      }
    });
  });
}

}  // namespace troupe
