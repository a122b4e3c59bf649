#pragma once

#include <functional>
#include <memory>
#include <variant>

#include "actors/host/slot.hpp"
#include "actors/interfaces.hpp"
#include "troupe/actor_ref.hpp"

namespace troupe {

/// A message to an actor, from when user code sends it until it is answered.
struct OutgoingCall {
  std::shared_ptr<Callee> callee;
  std::uint64_t id = 0;
  const detail::RequestType* type = nullptr;
  Cargo cargo;
  bool batch = false;
  /// Null for a one-way message.
  std::shared_ptr<Slot> slot;
  /// Its place among those that may wait for the actor, which is given back with this.
  std::shared_ptr<void> room;
  /// How many crashes it may have caused.
  unsigned losses = 0;
  /// How often its actor was lost with a node, or for another cause outside itself.
  unsigned other_losses = 0;
};

/// What users' threads ask of their process's actor host.
struct HostRequest {
  /// With `slot`, the letter is a question.
  struct Send {
    HostId to;
    Parcel parcel;
    std::shared_ptr<Slot> slot;
  };

  /// Sets the slot once the actor has started, or else once it is gone.
  struct Watch {
    std::shared_ptr<Callee> callee;
    std::shared_ptr<Slot> slot;
    bool until_started = false;
  };

  struct Spawn {
    std::shared_ptr<Callee> callee;
    Parcel parcel;
  };

  struct Withdraw {
    ActorId actor;
    std::uint64_t call;
  };

  /// Runs in that actor's turn, which fails if this does. With no actor, it runs on any thread.
  struct Task {
    ActorId actor;
    Duration delay;
    std::function<Result<>()> run;
    bool changes = true;
  };

  /// A resident has output. With `turn_over`, its thread is free again.
  struct Collect {
    std::uint64_t resident;
    bool turn_over;
  };

  /// Somebody is about to wait for a letter that has been held back.
  struct Flush {};

  /// See HostAccess::finish.
  struct Finish {
    std::shared_ptr<Slot> slot;
  };

  std::variant<Flush, OutgoingCall, Send, Watch, Spawn, Withdraw, Task, Collect, Finish> what;
};

}  // namespace troupe

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::HostRequest)
