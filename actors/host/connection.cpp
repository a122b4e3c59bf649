#include "actors/host/user_pool.hpp"

namespace troupe {
namespace {

// The bounds of a mailbox, for each process that sends to it.
constexpr std::size_t max_waiting_messages = 4096;
constexpr std::size_t max_waiting_bytes = std::size_t{64} << 20;

}  // namespace

ActorConnection::~ActorConnection() {
  if (owns_) {
    Parcel parcel;
    parcel.letter.mutable_disown()->set_actor(callee_->id);
    parcel.letter.mutable_disown()->set_shared(shared_);
    host_->tell(std::move(parcel));
  }
}

std::shared_ptr<Slot> ActorConnection::call(const detail::RequestType& type, std::string message,
                                            Duration limit, bool batch) {
  const auto slot = std::make_shared<Slot>(
      host_, Slot::Subject{callee_, host_->next_call(), deadline_in(limit), limit});
  if (Result<> submitted = submit(type, std::move(message), slot->subject(), slot, batch);
      !submitted) {
    slot->set(Failure(std::move(submitted.error())));
  }
  return slot;
}

Result<> ActorConnection::send(const detail::RequestType& type, std::string message,
                               Duration limit) {
  return submit(type, std::move(message), {callee_, host_->next_call(), deadline_in(limit), limit},
                nullptr, false);
}

Result<> ActorConnection::submit(const detail::RequestType& type, std::string message,
                                 const Slot::Subject& subject, const std::shared_ptr<Slot>& slot,
                                 bool batch) {
  std::shared_ptr<void> room = TRY(make_room(message.size(), subject));
  Cargo cargo = TRY(host_->pack(std::move(message)));
  host_->hand_in({OutgoingCall{callee_, subject.call, &type, std::move(cargo), batch,
                               slot ? slot->promise() : nullptr, std::move(room)}});
  return {};
}

Result<std::shared_ptr<void>> ActorConnection::make_room(std::size_t size,
                                                         const Slot::Subject& subject) {
  Callee& callee = *callee_;
  const auto has_room = [&] {
    return callee.waiting < max_waiting_messages && callee.waiting_bytes < max_waiting_bytes;
  };
  std::unique_lock lock(callee.mutex);
  if (!has_room()) {
    lock.unlock();
    const bool made = TRY(block_on(host_, subject, [&](Instant until) {
      std::unique_lock waiting(callee.mutex);
      return callee.has_room.wait_until(waiting, until, has_room);
    }));
    lock.lock();
    if (!made) {
      return fail(Fault::unreachable, "the mailbox of {} has stayed full", the_actor(callee.label));
    }
  }
  if (callee.end) {
    callee.heard = true;
    return Failure(*callee.end);
  }
  if (const std::unique_ptr<Error> lost = std::move(callee.lost)) {
    return fail(Fault::lost, "an earlier one-way message has been lost: {}", lost->message);
  }
  if (host_->closed()) {
    return fail(Fault::unreachable, "the run is ending");
  }
  ++callee.waiting;
  callee.waiting_bytes += size;
  // It keeps this handle too, so that the actor does not end with messages unanswered.
  return std::shared_ptr<void>(nullptr, [self = shared_from_this(), size](void* /*nothing*/) {
    const std::scoped_lock freeing(self->callee_->mutex);
    --self->callee_->waiting;
    self->callee_->waiting_bytes -= size;
    self->callee_->has_room.notify_all();
  });
}

std::string ActorConnection::address() {
  shared_ = true;
  return actor_address(callee_->id, callee_->label);
}

std::shared_ptr<Slot> ActorConnection::watch(bool until_started) {
  const auto slot =
      std::make_shared<Slot>(host_, Slot::Subject{callee_, until_started ? host_->next_call() : 0});
  callee_->monitored = callee_->monitored || (owns_ && !until_started);
  if (const std::scoped_lock lock(callee_->mutex); callee_->id == 0) {
    slot->set(Failure(*callee_->end));
  }
  if (!slot->ready()) {
    host_->hand_in({HostRequest::Watch{callee_, slot->promise(), until_started}});
  }
  return slot;
}

void ActorConnection::kill() {
  Parcel parcel;
  parcel.letter.mutable_end()->set_actor(callee_->id);
  parcel.letter.mutable_end()->set_killed(true);
  host_->tell(std::move(parcel));
}

std::optional<std::string> ActorConnection::saved_state() {
  pb::Letter question;
  question.set_get_state(callee_->id);
  Result<std::string> state =
      host_->ask(main_host, std::move(question)).and_then([this](std::string packed) {
        return host_->unpack_state(std::move(packed));
      });
  return state ? std::optional(std::move(*state)) : std::nullopt;
}

bool ActorConnection::has_ended() const {
  const std::scoped_lock lock(callee_->mutex);
  return callee_->end != nullptr;
}

}  // namespace troupe
