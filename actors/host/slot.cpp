#include "actors/host/slot.hpp"

#include <thread>

#include "actors/host/access.hpp"

namespace troupe {
namespace {

constexpr Duration between_reports_of_waiting = 250ms;

}  // namespace

std::shared_ptr<Slot> Slot::promise() {
  return {this, [self = shared_from_this()](Slot* /*slot*/) {
            if (!self->ready()) {
              self->set(fail(Fault::unreachable,
                             "the run is ending, or the actor that waited for this has ended"));
            }
          }};
}

void Slot::set(Result<Cargo> result) {
  std::unique_lock lock(mutex_);
  if (ready_) {
    return;
  }
  result_ = std::move(result);
  ready_ = true;
  const auto callbacks = std::exchange(callbacks_, {});
  const auto sleepers = std::exchange(sleepers_, {});
  lock.unlock();
  changed_.notify_all();
  for (const auto& callback : callbacks) {
    callback();
  }
  for (const std::weak_ptr<Slot>& sleeper : sleepers) {
    if (const auto waiting = sleeper.lock()) {
      waiting->set({});
    }
  }
}

void Slot::expire() {
  set(fail(Fault::unreachable, "{} did not answer within {}",
           the_actor(subject_.callee ? subject_.callee->label : ""),
           format_seconds(to_seconds(subject_.limit))));
}

bool Slot::wait_until(Instant until) {
  if (!ready_ && held_back.exchange(false)) {
    host_->hand_in({HostRequest::Flush()});
  }
  // A quick answer comes sooner than a sleeping thread would wake.
  for (const Instant start = Clock::now(); !ready_ && Clock::now() - start < 200us;) {
    std::this_thread::yield();
  }
  std::unique_lock lock(mutex_);
  return changed_.wait_until(lock, until, [this] { return ready(); });
}

Result<std::string> Slot::wait() {
  const auto await_result = [this](Instant until) { return wait_until(until); };
  if (const Result<bool> done = ready_ ? true : block_on(host_, subject_, await_result);
      !done.value_or(false)) {
    done ? expire() : set(Failure(done.error()));
    withdraw();
  }
  if (!result_) {
    return Failure(result_.error());
  }
  const View view = TRY(host_->unpack(*result_));
  return std::string(view.bytes());
}

void Slot::cancel() {
  if (!ready_) {
    set(fail(Fault::rejected, "it was cancelled"));
    withdraw();
  }
}

void Slot::withdraw() {
  if (subject_.callee && subject_.call != 0) {
    host_->hand_in({HostRequest::Withdraw{subject_.callee->id, subject_.call}});
  }
}

void Slot::wake(const std::shared_ptr<Slot>& other) {
  if (const std::scoped_lock lock(mutex_); !ready_) {
    std::erase_if(sleepers_, [](const std::weak_ptr<Slot>& sleeper) { return sleeper.expired(); });
    sleepers_.push_back(other);
    return;
  }
  other->set({});
}

void Slot::when_ready(std::function<void()> callback) {
  if (const std::scoped_lock lock(mutex_); !ready_) {
    callbacks_.push_back(std::move(callback));
    return;
  }
  callback();
}

std::shared_ptr<detail::Outcome> Slot::then(Step step) {
  const Running* running = Running::here();
  const std::shared_ptr<HostAccess> host = running != nullptr ? running->host : host_;
  const ActorId actor = running != nullptr ? running->actor : 0;
  // An actor that blocks on its own continuation waits for itself.
  auto next = std::make_shared<Slot>(
      host,
      actor == 0 ? Subject() : Subject{host->callee(actor, running->label), host->next_call()});
  const auto run = [step = std::move(step), promise = next->promise()]() -> Result<> {
    if (promise->ready()) {
      return {};
    }
    const auto inner =
        without_throwing([&] { return Result<std::shared_ptr<detail::Outcome>>(step()); });
    if (!inner) {
      promise->set(Failure(inner.error()));
      return fail("a continuation threw: {}", inner.error().text());
    }
    *inner ? std::static_pointer_cast<Slot>(*inner)->when_ready([promise] { promise->set({}); })
           : promise->set({});
    return {};
  };
  when_ready([host, actor, run] { host->hand_in({HostRequest::Task{actor, {}, run}}); });
  return next;
}

Result<bool> block_on(const std::shared_ptr<HostAccess>& host, const Slot::Subject& subject,
                      const std::function<bool(Instant)>& wait) {
  const Running* running = Running::here();
  if (running == nullptr || running->actor == 0 || running->host != host || !subject.callee ||
      subject.call == 0) {
    return wait(subject.deadline);
  }
  pb::Letter letter;
  pb::Waiting& waiting = *letter.mutable_waiting();
  waiting.set_actor(running->actor);
  waiting.set_on(subject.callee->id);
  Result<bool> done;
  while ((done = wait(std::min(subject.deadline, Clock::now() + between_reports_of_waiting))) ==
             false &&
         Clock::now() < subject.deadline) {
    if (const std::optional<std::string> circle = host->take_deadlock(subject.call)) {
      done = fail("{}", *circle);
      break;
    }
    waiting.set_call(subject.call);
    host->tell({letter});
  }
  if (waiting.call() != 0) {
    waiting.set_call(0);
    host->tell({letter});
  }
  return done;
}

Result<std::size_t> detail::wait_any(const std::vector<std::shared_ptr<Outcome>>& outcomes,
                                     Duration limit) {
  if (outcomes.empty()) {
    return fail("there is no future to wait for");
  }
  const auto first_ready = [&] { return std::ranges::find_if(outcomes, &Outcome::ready); };
  if (first_ready() == outcomes.end()) {
    const auto any = std::make_shared<Slot>(static_cast<Slot&>(*outcomes.front()).host());
    for (const std::shared_ptr<Outcome>& outcome : outcomes) {
      Slot& slot = static_cast<Slot&>(*outcome);
      any->held_back = any->held_back || slot.held_back.exchange(false);
      slot.wake(any);
    }
    if (!any->wait_until(deadline_in(limit))) {
      return fail(Fault::unreachable, "no future was ready within {}",
                  format_seconds(to_seconds(limit)));
    }
  }
  return first_ready() - outcomes.begin();
}

}  // namespace troupe
