// The words that actor hosts and the directory share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "actors/base/text.hpp"
#include "messages/actors.pb.h"
#include "troupe/error.hpp"
#include "troupe/time.hpp"

namespace troupe {

using ActorId = std::uint64_t;
using ObjectId = std::uint64_t;

/// A worker process's host has that worker's number. A guest, which is the host of a client or of
/// another run's process, has a random id with the top bit set.
using HostId = std::uint64_t;
inline constexpr HostId main_host = 0;
inline constexpr HostId guest_bit = HostId{1} << 63;

/// One of this host's references to an object. Destroying the last copy gives it back.
using Hold = std::shared_ptr<const ObjectId>;
using Holds = std::vector<Hold>;

/// A letter, with the references that keep the objects that it names.
struct Parcel {
  pb::Letter letter;
  Holds holds = {};
};

using Post = std::function<void(HostId, Parcel)>;

/// Those of `holds` that are for one of `objects`.
template <class Ids>
Holds holds_for(const Holds& holds, const Ids& objects) {
  Holds chosen;
  std::ranges::copy_if(holds, std::back_inserter(chosen),
                       [&](const Hold& hold) { return std::ranges::count(objects, *hold) > 0; });
  return chosen;
}

inline pb::Trouble as_trouble(const Error& error) {
  pb::Trouble trouble;
  trouble.set_fault(static_cast<std::uint32_t>(error.fault));
  trouble.set_message(error.message);
  trouble.set_detail(error.detail);
  return trouble;
}

inline Error as_error(const pb::Trouble& trouble) {
  const auto fault = std::clamp(trouble.fault(), 1U, static_cast<std::uint32_t>(Fault::rejected));
  return {static_cast<Fault>(fault), trouble.message(), trouble.detail()};
}

inline Parcel answer_to(std::uint64_t question, const Result<std::string>& result) {
  Parcel parcel;
  pb::Answer& answer = *parcel.letter.mutable_answer();
  answer.set_question(question);
  if (result) {
    answer.set_bytes(*result);
  } else {
    *answer.mutable_error() = as_trouble(result.error());
  }
  return parcel;
}

inline pb::ActorLife life_of(ActorId actor, std::uint32_t incarnation) {
  pb::ActorLife life;
  life.set_actor(actor);
  life.set_incarnation(incarnation);
  return life;
}

/// What messages call an actor: its name, or else its type.
inline const std::string& label_of(const pb::ActorSpec& spec) {
  return spec.name().empty() ? spec.type() : spec.name();
}

inline std::string the_actor(std::string_view label) { return "the actor " + quote(label); }

/// An actor's address is this, its id in 16 hexadecimal digits, a colon and its label.
inline constexpr std::string_view address_prefix = "troupe-actor:";

inline std::string actor_address(ActorId actor, std::string_view label) {
  return fmt::format("{}{:016x}:{}", address_prefix, actor, label);
}

/// A letter from one host may overtake another's, so the directory waits this long for news of an
/// actor or an object that it does not know.
inline constexpr Duration wait_for_unknown = 3s;

}  // namespace troupe
