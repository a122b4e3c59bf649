#include "actors/host/calls.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>

namespace troupe {

Calls::Target& Calls::target_of(const Callee& callee) {
  const auto [entry, fresh] = targets_.try_emplace(callee.id);
  if (fresh) {
    entry->second.label = callee.label;
    Parcel question;
    question.letter.set_locate(callee.id);
    outputs_.post(main_host, std::move(question), true);
  }
  return entry->second;
}

void Calls::call(OutgoingCall call) {
  const ActorId actor = call.callee->id;
  Target& target = target_of(*call.callee);
  call.callee->restarts = target.news.incarnation();
  const std::uint64_t id = call.id;
  target.unsent.emplace_hint(target.unsent.end(), id, std::move(call));
  busy_.insert(actor);
  advance(actor, target);
}

void Calls::watch(HostRequest::Watch watch) {
  const ActorId actor = watch.callee->id;
  Target& target = target_of(*watch.callee);
  target.watches.push_back(std::move(watch));
  advance(actor, target);
}

void Calls::withdraw(ActorId actor, std::uint64_t call) {
  const auto target = targets_.find(actor);
  if (target != targets_.end() && target->second.unsent.erase(call) == 0 &&
      target->second.sent.contains(call)) {
    Parcel request;
    request.letter.mutable_withdraw()->set_actor(actor);
    request.letter.mutable_withdraw()->set_id(call);
    outputs_.post(target->second.news.host(), std::move(request), true);
  }
}

void Calls::advance(ActorId actor, Target& target) {
  if (target.news.has_end()) {
    settle_end(actor, target);
    return;
  }
  if (!target.news.has_host()) {
    return;
  }
  std::erase_if(target.watches, [](const HostRequest::Watch& watch) {
    watch.until_started ? watch.slot->set({}) : void();
    return watch.slot->ready();
  });
  // One that may have caused a crash goes alone, so that no other is blamed for the next.
  while (!target.unsent.empty() &&
         (target.sent.empty() ||
          target.sent.begin()->second.losses + target.unsent.begin()->second.losses == 0)) {
    send_next(target);
  }
}

void Calls::send_next(Target& target) const {
  auto next = target.unsent.extract(target.unsent.begin());
  OutgoingCall& call = next.mapped();
  if (call.slot && call.slot->ready()) {
    return;
  }
  Parcel parcel{{}, call.cargo.holds};
  pb::Call& letter = *parcel.letter.mutable_call();
  letter.set_id(call.id);
  letter.set_actor(call.callee->id);
  letter.set_incarnation(target.news.incarnation());
  letter.set_kind(call.type->kind);
  letter.set_one_way(!call.slot);
  letter.set_batch(call.batch);
  *letter.mutable_payload() =
      call.type->repeatable ? call.cargo.payload : std::move(call.cargo.payload);
  // While the actor has earlier messages to handle, later ones can share an envelope.
  const bool urgent = target.sent.empty() || call.batch || !parcel.holds.empty();
  if (call.slot) {
    call.slot->held_back = !urgent;
  }
  target.sent.insert(target.sent.end(), std::move(next));
  outputs_.post(target.news.host(), std::move(parcel), urgent);
}

void Calls::take_reply(pb::Reply& reply, Holds holds) {
  const auto found = targets_.find(reply.actor());
  if (found == targets_.end() || found->second.news.incarnation() != reply.incarnation()) {
    return;
  }
  if (const auto answered = found->second.sent.extract(reply.id())) {
    const OutgoingCall& call = answered.mapped();
    if (reply.unknown()) {
      reject(call,
             fail("{} does not answer {}", the_actor(call.callee->label), call.type->name).value());
    } else if (reply.has_error()) {
      reject(call, as_error(reply.error()));
    } else if (call.slot) {
      call.slot->set(Cargo{std::move(*reply.mutable_payload()), std::move(holds)});
    }
    advance(reply.actor(), found->second);
  }
}

void Calls::reject(const OutgoingCall& call, const Error& error) {
  if (call.slot) {
    call.slot->set(Failure(error));
  } else if (const std::scoped_lock lock(call.callee->mutex); !call.callee->lost) {
    spdlog::warn("a one-way message has been lost: {}", error.message);
    call.callee->lost = std::make_unique<Error>(error);
  }
}

std::optional<Error> Calls::take_news(const pb::ActorNews& news) {
  const auto found = targets_.find(news.actor());
  if (found == targets_.end()) {
    return std::nullopt;
  }
  Target& target = found->second;
  const bool restarted = news.incarnation() != target.news.incarnation();
  target.news = news;

  if (restarted) {
    target.closed = false;
    requeue(target);
  }
  const std::optional<Error> end = news.has_end() ? std::optional(end_of(target)) : std::nullopt;
  if (const std::shared_ptr<Callee> callee = outputs_.find_callee(news.actor())) {
    const std::scoped_lock lock(callee->mutex);
    callee->restarts = news.incarnation();
    callee->end = end ? std::make_unique<Error>(*end) : nullptr;
  }
  advance(news.actor(), target);
  return end;
}

void Calls::requeue(Target& target) {
  const pb::Trouble& loss = target.news.loss();
  for (auto& [id, call] : std::exchange(target.sent, {})) {
    const bool repeatable = call.type->repeatable && !call.batch;
    ++(target.news.blamed() ? call.losses : call.other_losses);
    if (repeatable && call.losses < most_losses && call.other_losses < most_other_losses) {
      target.unsent.emplace(id, std::move(call));
      continue;
    }
    if (call.slot) {
      call.slot->blamed = target.news.blamed();
    }
    const char* again = call.losses < most_losses ? ", for the tenth time" : ", for the third time";
    reject(call, {Fault::lost,
                  fmt::format("{} restarted before it answered{}: {}", the_actor(target.label),
                              repeatable ? again : "", loss.message()),
                  loss.detail()});
  }
}

Error Calls::end_of(const Target& target) {
  Error error = as_error(target.news.end());
  if (target.news.hidden()) {
    return error;
  }
  const char* verb = target.news.started() ? "has failed" : "could not start";
  error.message = fmt::format("{} {}: {}", the_actor(target.label),
                              target.news.failed() ? verb : "has ended", error.message);
  return error;
}

void Calls::settle_end(ActorId actor, Target& target) {
  busy_.insert(actor);
  const Error error = end_of(target);
  const auto fail_all = [&](Queue& queue, bool blamed) {
    for (const auto& [id, call] : std::exchange(queue, {})) {
      if (call.slot) {
        call.callee->heard = true;
        call.slot->blamed = blamed;
      }
      reject(call, error);
    }
  };
  fail_all(target.unsent, false);
  // Until then, replies may still be on their way.
  if (target.closed || !target.news.has_host()) {
    fail_all(target.sent, target.news.blamed());
  }
  for (const HostRequest::Watch& watch : std::exchange(target.watches, {})) {
    const bool as_hoped = watch.until_started ? target.news.started() : !target.news.failed();
    watch.callee->heard = watch.callee->heard || !as_hoped;
    watch.slot->set(as_hoped ? Result<Cargo>() : Failure(error));
  }
}

void Calls::take_closed(const pb::ActorLife& life) {
  if (const auto target = targets_.find(life.actor());
      target != targets_.end() && target->second.news.incarnation() == life.incarnation()) {
    target->second.closed = true;
    advance(life.actor(), target->second);
  }
}

void Calls::lose_host(HostId host) {
  for (auto& [actor, target] : targets_) {
    if (target.news.has_host() && target.news.host() == host) {
      target.closed = true;
      advance(actor, target);
    }
  }
}

void Calls::tick(Instant now) {
  std::erase_if(busy_, [&](ActorId actor) {
    Target& target = targets_.at(actor);
    std::vector<std::uint64_t> expired;
    for (const Queue* queue : {&target.sent, &target.unsent}) {
      for (const auto& [id, call] : *queue) {
        if (call.slot && !call.slot->ready() && now >= call.slot->subject().deadline) {
          call.slot->expire();
          expired.push_back(id);
        }
      }
    }
    for (const std::uint64_t id : expired) {
      withdraw(actor, id);
    }
    const bool idle = target.sent.empty() && target.unsent.empty();
    if (idle && target.news.has_end()) {
      targets_.erase(actor);
    }
    return idle;
  });
}

std::string Calls::label_of(ActorId actor) const {
  return targets_.contains(actor) ? targets_.at(actor).label : "";
}

bool Calls::has_one_way_messages() const {
  const auto has_any = [](const Queue& queue) {
    return std::ranges::any_of(queue, [](const auto& entry) { return !entry.second.slot; });
  };
  return std::ranges::any_of(busy_, [&](ActorId actor) {
    return has_any(targets_.at(actor).sent) || has_any(targets_.at(actor).unsent);
  });
}

}  // namespace troupe
