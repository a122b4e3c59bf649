// An actor that does whatever it is told, and plays that report what then happens.
#pragma once

#include <troupe/troupe.hpp>

#include "puppet.pb.h"

namespace puppet {

using Obeys = troupe::Interface<troupe::Once<Order, Said>, troupe::Repeatable<Question, Said>,
                                troupe::Once<Promise, Said>>;
using Ref = troupe::ActorRef<Obeys>;

Order order(std::string verb, std::string text = "", double number = 0);
/// Has a puppet carry out `verb` with `text`, which involves the order `next`.
Order order(std::string verb, std::string text, const Order& next);
Question question(const Order& asked);
std::string digest(std::string_view bytes);

void add_plays(troupe::Registry& registry);

}  // namespace puppet
