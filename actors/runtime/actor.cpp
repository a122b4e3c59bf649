#include "actors/runtime/actor.hpp"

#include "actors/runtime/hand_off.hpp"

namespace troupe {
namespace {

caf::mailbox_element_ptr as_mail(std::function<void()> callback) {
  return caf::make_mailbox_element(nullptr, caf::make_message_id(), {},
                                   Callback{std::move(callback)});
}

caf::result<caf::message> run_callback(caf::scheduled_actor* self, caf::message_view& mail) {
  if (mail.content().match_elements<Callback>()) {
    mail.content().get_as<Callback>(0).run();
    return caf::delegated<caf::message>();
  }
  spdlog::debug("{} dropped {}", self->name(), caf::to_string(mail.content()));
  if (self->current_message_id().is_request()) {
    return caf::sec::unexpected_message;
  }
  return caf::delegated<caf::message>();
}

caf::error explain_exception(caf::scheduled_actor* self, std::exception_ptr& thrown) {
  const Result<> result = without_throwing([&]() -> Result<> { std::rethrow_exception(thrown); });
  const Error error = fail("the {} failed: {}", self->name(), result.error().message).value();
  spdlog::error(error.message);
  return to_caf(error);
}

class Caller final : public caf::event_based_actor {
public:
  using Start = std::function<void(Supervision&, const std::function<void()>&)>;

  Caller(caf::actor_config& config, Start start)
      : event_based_actor(config), start_(std::move(start)), supervision_(*this) {}

  caf::behavior make_behavior() override {
    std::exchange(start_, nullptr)(supervision_, [this] { quit(); });
    return {[](const caf::unit_t&) {}};
  }

  void on_exit() override { supervision_.clear(); }

private:
  Start start_;
  Supervision supervision_;
};

}  // namespace

void spawn_caller(Services& services, Caller::Start start) {
  services.system.spawn<Caller>(std::move(start));
}

void post_to(const caf::strong_actor_ptr& actor, std::function<void()> callback) {
  actor->enqueue(as_mail(std::move(callback)), current_execution_unit());
}

void post_and_run(const caf::strong_actor_ptr& actor, std::function<void()> callback) {
  send_and_run(actor, as_mail(std::move(callback)));
}

void send_and_run(const caf::strong_actor_ptr& actor, caf::mailbox_element_ptr mail) {
  HandOff hand_off(actor->get()->home_system());
  actor->enqueue(std::move(mail), &hand_off);
  hand_off.run_woken_actors();
}

void post_within(caf::scheduled_actor& actor, std::function<void()> callback) {
  actor.enqueue(as_mail(std::move(callback)), actor.context());
}

Supervision::Supervision(caf::scheduled_actor& self) : self_(self) {
  self.set_default_handler(run_callback);
  self.set_exception_handler(explain_exception);
  self.set_down_handler([this](caf::down_msg& down) { on_down(down); });
  // By default a stray error, such as a late bounce, would end the actor.
  self.set_error_handler([&self](caf::error& error) {
    spdlog::debug("{} ignored an error: {}", self.name(), from_caf(error).message);
  });
}

void Supervision::after(Duration delay, std::function<void()> callback) {
  self_.clock().schedule_message(self_.clock().now() + delay, self_.ctrl(),
                                 as_mail(std::move(callback)));
}

void Supervision::watch(const caf::actor_addr& peer, std::function<void(const Error&)> on_down) {
  expect(peer, std::move(on_down));
}

void Supervision::clear() {
  // Or a peer that lives long would remember every actor that has ever watched it.
  for (const auto& [peer, callbacks] : std::exchange(peers_, {})) {
    self_.demonitor(peer);
  }
}

void Supervision::send_request(Request request) {
  if (!request.peer) {
    request.on_error({Fault::unreachable, "the link is down"});
    return;
  }
  const caf::message_id id = self_.new_request_id(caf::message_priority::normal);
  // A request that is sent once may be large, so it is moved rather than kept for another try.
  request.peer->enqueue(
      caf::make_mailbox_element(
          self_.ctrl(), id, {},
          request.policy.tries > 1 ? request.content : std::move(request.content)),
      self_.context());
  self_.request_response_timeout(caf::duration(request.policy.deadline), id);
  responses_[request.ticket] = id.response_id();
  caf::message_handler on_error([this, request](caf::error& error) mutable {
    if (error == caf::sec::request_timeout && --request.policy.tries > 0) {
      send_request(request);
    } else if (settle(request.peer.address(), request.ticket)) {
      request.on_error(from_caf(error));
    }
  });
  self_.add_multiplexed_response_handler(id.response_id(),
                                         caf::behavior(request.on_reply.or_else(on_error)));
}

std::uint64_t Supervision::expect(const caf::actor_addr& peer,
                                  std::function<void(const Error&)> on_down) {
  const auto [entry, first] = peers_.try_emplace(peer);
  if (first) {
    self_.monitor(caf::actor_cast<caf::actor>(peer));
  }
  entry->second.emplace(++next_ticket_, std::move(on_down));
  return next_ticket_;
}

bool Supervision::settle(const caf::actor_addr& peer, std::uint64_t ticket) {
  // CAF would keep the timer until it is due, which may be in a month.
  if (const auto response = responses_.extract(ticket)) {
    self_.clock().cancel_request_timeout(&self_, response.mapped());
  }
  const auto entry = peers_.find(peer);
  return entry != peers_.end() && entry->second.erase(ticket) > 0;
}

void Supervision::on_down(const caf::down_msg& down) {
  auto entry = peers_.extract(down.source);
  if (entry.empty()) {
    return;
  }
  const Error reason = from_caf(down.reason);
  for (const auto& [ticket, callback] : entry.mapped()) {
    // Only a response makes CAF let go of a request's handler.
    if (const auto response = responses_.find(ticket); response != responses_.end()) {
      self_.enqueue(caf::make_mailbox_element(nullptr, response->second, {},
                                              caf::make_error(caf::sec::request_receiver_down)),
                    self_.context());
    }
    callback(reason);
  }
}

}  // namespace troupe
